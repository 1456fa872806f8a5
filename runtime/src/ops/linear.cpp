#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/core/arguments/assignments.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("linear").tiled();

}  // namespace

Dims linear_shape(const ConstTensor& x, const Weights& w, const LinearOptions& options) {
  return LinearArguments(kCheck, x, w, options).result_shape;
}

void linear(Context& context, const ConstTensor& x, const Weights& w, const Tensor& out,
            const LinearOptions& options) {
  const LinearArguments given(kCheck, x, w, options);
  given.check_output(kCheck, "out", out, x.dtype(), given.result_shape);
  if (given.expert_ids) check_expert_ids(kCheck, *given.expert_ids, given.experts());
  Call call(context, kCheck);
  given.w.check_suits(call);
  cpu::linear(call, given, out);
}

}  // namespace halmoe
