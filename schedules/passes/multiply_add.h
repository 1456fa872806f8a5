// Selects fused multiply-adds for a kernel with strict floats. Fast math would fuse them too, but
// would also reorder a sum differently in each copy of a loop.
#pragma once

#include "schedules/passes/intrinsics.h"

namespace halmoe::schedules::passes {

/// Replaces a + b * c, and b * c + a, on vectors of float32. Everything else stays as it is.
class SelectMultiplyAdd : public ir::IRMutator {
 public:
  /// The instruction must be declared too.
  explicit SelectMultiplyAdd(Intrinsic instruction) : instruction_(std::move(instruction)) {}

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    if (call->is_intrinsic(ir::Call::strict_add) && call->type == instruction_.result) {
      for (const int side : {1, 0}) {
        const auto* product = ir::Call::as_intrinsic(call->args[side], {ir::Call::strict_mul});
        if (product == nullptr) continue;
        return ir::Call::make(
            call->type, instruction_.name,
            {mutate(product->args[0]), mutate(product->args[1]), mutate(call->args[1 - side])},
            ir::Call::PureIntrinsic);
      }
    }
    return IRMutator::visit(call);
  }

 private:
  Intrinsic instruction_;
};

}  // namespace halmoe::schedules::passes
