// Teaches Halide's code generator an LLVM intrinsic. It calls only those that it has declared.
#pragma once

#include "schedules/passes/tile_nest.h"

namespace halmoe::schedules::passes {

struct Intrinsic {
  std::string name;  ///< Of the Halide operation that it implements.
  std::string llvm_name;
  Type result;
  std::vector<Type> arguments;
};

/// It replaces nothing: Halide picks among the declared forms of an operation by their types.
class DeclareIntrinsic : public ir::IRMutator {
 public:
  explicit DeclareIntrinsic(Intrinsic intrinsic) : intrinsic_(std::move(intrinsic)) {}

  using IRMutator::mutate;

  ir::Stmt mutate(const ir::Stmt& body) override {
    return ir::Block::make(ir::Evaluate::make(Expr(new Declaration(intrinsic_))), body);
  }

 private:
  /// A constant that does the declaring when the code generator reaches it.
  class Declaration : public ir::IntImm {
   public:
    explicit Declaration(Intrinsic intrinsic) : intrinsic_(std::move(intrinsic)) {
      type = Int(32);
      value = 0;
    }

    void accept(ir::IRVisitor* visitor) const override {
      if (auto* generator = dynamic_cast<ir::CodeGen_LLVM*>(visitor)) {
        (generator->*Protected::declare())(intrinsic_.name, intrinsic_.result, intrinsic_.llvm_name,
                                           intrinsic_.arguments, false);
      }
      ir::IntImm::accept(visitor);
    }

   private:
    Intrinsic intrinsic_;
  };

  struct Protected : ir::CodeGen_LLVM {
    using Declare = llvm::Function* (ir::CodeGen_LLVM::*)(const std::string&, const Type&,
                                                          const std::string&, std::vector<Type>,
                                                          bool);
    static Declare declare() { return &Protected::declare_intrin_overload; }
  };

  Intrinsic intrinsic_;
};

}  // namespace halmoe::schedules::passes
