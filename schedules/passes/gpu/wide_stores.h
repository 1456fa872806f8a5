// Turns a loop that stores one, two or four adjacent words into one store. The wrapper has aligned
// the buffer's rows.
#pragma once

#include "schedules/passes/gpu/indices.h"
#include "schedules/passes/gpu/inline_ptx.h"

namespace halmoe::schedules::passes {

inline constexpr const char* kStoredWordLoop = "stored_word";

class SelectWideStores : public KernelMutator {
 public:
  explicit SelectWideStores(InlinePtx& ptx) : ptx_(ptx) {}

 protected:
  using KernelMutator::visit;

  ir::Stmt visit(const ir::LetStmt* let) override {
    if (threads().empty()) outer_lets_[let->name] = ir::substitute(outer_lets_, let->value);
    return KernelMutator::visit(let);
  }

  ir::Stmt visit(const ir::For* loop) override {
    return is_named(loop, kStoredWordLoop) ? widened(loop, nullptr, ir::const_true())
                                           : KernelMutator::visit(loop);
  }

  /// Guards become predicates, so that a thread works out the addresses of several stores at once.
  ir::Stmt visit(const ir::IfThenElse* branch) override {
    return is_guarded_loop(branch, kStoredWordLoop) ? widened(branch, nullptr, ir::const_true())
                                                    : KernelMutator::visit(branch);
  }

  /// Stores under the predicate `p`, at `offset` from the address $0.
  virtual std::string store_text(int length, int64_t offset,
                                 const std::vector<std::string>& words) {
    return text_of("@p st.global", length > 1 ? text_of(".v", length) : "", ".b32 [$0+", offset,
                   "],", vector_of(words), ";");
  }

  InlinePtx& ptx_;

 private:
  /// LLVM widens a stride outside the loop, and then multiplies in three instructions.
  class WideProducts : public ir::IRMutator {
   public:
    explicit WideProducts(InlinePtx& ptx) : ptx_(ptx) {}

   protected:
    using IRMutator::visit;
    Expr visit(const ir::Mul* product) override {
      const Expr widened = cast<int64_t>(variable("*"));
      std::vector<Expr> factors;
      if (!ir::expr_match(widened * widened, product, factors)) return IRMutator::visit(product);
      return ptx_.value(Int(64), "mul.wide.s32 $r,$0,$1;", factors);
    }

   private:
    InlinePtx& ptx_;
  };

  static std::set<int> lengths_of(const Expr& count) {
    const auto* choice = count.as<ir::Select>();
    if (choice == nullptr) {
      require_of_step(ir::is_const(count, 1) || ir::is_const(count, 2) || ir::is_const(count, 4),
                      "a thread stores one, two or four words", count);
      return {static_cast<int>(ir::as_const_int(count).value_or(0))};
    }
    std::set<int> lengths = lengths_of(choice->true_value);
    lengths.merge(lengths_of(choice->false_value));
    return lengths;
  }

  ir::Stmt widened(const ir::Stmt& body, const ir::For* loop, const Expr& guard) {
    if (const auto* let = body.as<ir::LetStmt>()) {
      bind(let);
      return widened(let->body, loop, guard);
    }
    if (const auto* branch = body.as<ir::IfThenElse>()) {
      require_of_step(!branch->else_case.defined(), "a guard has no else", body);
      return widened(branch->then_case, loop, guard && spelt_out(branch->condition));
    }
    if (const auto* words = body.as<ir::For>(); words != nullptr && loop == nullptr) {
      require_of_step(ir::is_const_zero(words->min), "words count from 0", words->min);
      return widened(words->body, words, guard);
    }
    if (const auto* block = body.as<ir::Block>()) {
      const ir::Stmt first = widened(block->first, loop, guard);
      return ir::Block::make(first, widened(block->rest, loop, guard));
    }
    const auto* store = body.as<ir::Store>();
    require_of_step(store != nullptr && loop != nullptr && store->param.defined() &&
                        store->value.type() == UInt(32) && ir::is_const_one(store->predicate),
                    "the loop stores words to a buffer", body);
    const Sum first = Sum(spelt_out(store->index)).minus(variable(loop->name));
    const Expr index = first.part(Int(64), [](const Expr&) { return true; });
    require_of_step(!ir::expr_uses_var(index, loop->name) && !ir::expr_uses_var(guard, loop->name),
                    "a store's words are adjacent, and have one guard", body);
    std::vector arguments{address_of(store->name) + WideProducts(ptx_).mutate(index) * 4,
                          select(ir::common_subexpression_elimination(guard), loop->extent, 0)};
    std::string text = ".reg .pred p;";
    std::vector<std::string> words;
    for (const int length : lengths_of(ir::substitute(outer_lets_, spelt_out(loop->extent)))) {
      for (int word = static_cast<int>(words.size()); word < length; ++word) {
        words.push_back(text_of("$", arguments.size()));
        arguments.push_back(
            ir::simplify(ir::substitute(loop->name, word, spelt_out(store->value))));
      }
      text += text_of(" setp.eq.s32 p,$1,", length, "; ",
                      store_text(length, 4 * first.constant, words));
    }
    return ptx_.statement(text, arguments);
  }

  std::map<std::string, Expr> outer_lets_;
};

}  // namespace halmoe::schedules::passes
