#include "runtime/src/core/arguments/linear_arguments.h"

#include "runtime/src/core/arguments/placement.h"
#include "runtime/src/core/arguments/precision.h"

namespace halmoe::internal {
namespace {

Dims with_axis(Dims shape, int64_t size) {
  shape.push_back(size);
  return shape;
}

}  // namespace

LinearArguments::LinearArguments(const Checker& check, const ConstTensor& x, const Weights& w,
                                 const LinearOptions& options)
    : x(x),
      w(check, "w", w,
        options.expert_ids ? "[E, N, K], since there are expert_ids"
                           : "[N, K], since there are no expert_ids",
        options.expert_ids ? 3 : 2),
      expert_ids(options.expert_ids),
      bias(options.bias),
      precision(agreed_precision(check, options.precision, {&this->w})),
      rounding(rounding_for(precision, x.dtype())),
      batch_invariant(is_batch_invariant({&this->w})) {
  check.floats("x", x);
  check.require(x.rank() > 0 && x.shape()[x.rank() - 1] == depth(), "x has shape ", x.shape(),
                ", but its last axis must be K = ", depth(), ", as that of w is");
  Dims row_axes = leading_axes(x.shape());
  if (expert_ids) {
    check.integers("expert_ids", *expert_ids);
    const Dims& slots = expert_ids->shape();
    check.require(slots.size() >= 2 && slots.size() < kMaxRank, "expert_ids has shape ", slots,
                  ", but must be [T, k]");
    if (row_axes != slots) {
      const Dims tokens = leading_axes(slots);
      check.require(row_axes == tokens, "x has shape ", x.shape(),
                    ", but must be [T, K] = ", with_axis(tokens, depth()),
                    " or [T, k, K] = ", with_axis(slots, depth()), ", since expert_ids is ", slots);
      uses_of_row = slots[slots.size() - 1];
      check.count("the number of tokens", element_count(tokens));
    }
    row_axes = slots;
  }
  rows = element_count(row_axes);
  check.count("the number of rows", rows);
  result_shape = with_axis(row_axes, columns());
  if (bias) {
    check.floats("bias", *bias);
    check.shape("bias", bias->shape(), expert_ids ? Dims{experts(), columns()} : Dims{columns()},
                expert_ids ? "[E, N]" : "[N]");
  }
}

void LinearArguments::check_output(const Checker& check, Name name, const ConstTensor& out,
                                   DType dtype, const Dims& shape) const {
  check.output(name, out, dtype, shape, {{"x", x}, {"expert_ids", expert_ids}, {"bias", bias}});
  w.check_apart(check, name, out);
}

}  // namespace halmoe::internal
