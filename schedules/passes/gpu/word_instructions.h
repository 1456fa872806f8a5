// Selects the instructions that work on single words: those that PairArithmetic names, and the
// device's own exponential and inverse.
#pragma once

#include "schedules/passes/gpu/inline_ptx.h"

namespace halmoe::schedules::passes {

class SelectWordInstructions : public ir::IRMutator {
 public:
  explicit SelectWordInstructions(InlinePtx& ptx) : ptx_(ptx) {}

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    static const std::map<std::string, std::string> instructions{
        {"masked_xor", "lop3.b32 $r,$0,$1,$2,0x6a;"},
        {"permute_bytes", "prmt.b32 $r,$0,$1,$2;"},
        // The assembler folds these two into the operand of the next instruction.
        {"repeat_low", ".reg .b16 l,h; mov.b32 {l,h},$0; mov.b32 $r,{l,l};"},
        {"repeat_high", ".reg .b16 l,h; mov.b32 {l,h},$0; mov.b32 $r,{h,h};"},
        {"round_bf16x2", "cvt.rn.bf16x2.f32 $r,$1,$0;"},
        {"round_f16x2", "cvt.rn.f16x2.f32 $r,$1,$0;"},
        {"multiply_add_bf16x2",
         ".reg .b32 b,c; mov.b32 b,$1; mov.b32 c,$2; fma.rn.bf16x2 $r,$0,b,c;"},
        {"multiply_add_f16x2",
         ".reg .b32 b,c; mov.b32 b,$1; mov.b32 c,$2; fma.rn.f16x2 $r,$0,b,c;"},
        // Halide's own are longer, and branch. The constant is log2(e).
        {"exp_f32", "mul.f32 $r,$0,0f3FB8AA3B; ex2.approx.ftz.f32 $r,$r;"},
        {"fast_inverse_f32", "rcp.approx.ftz.f32 $r,$0;"}};
    const auto found = instructions.find(call->name);
    if (found == instructions.end()) return IRMutator::visit(call);
    return ptx_.value(call->type, found->second, mutate(call->args));
  }

 private:
  InlinePtx& ptx_;
};

}  // namespace halmoe::schedules::passes
