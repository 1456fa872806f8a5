#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/matmul/matmul.h"
#include "runtime/src/cuda/packed.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("linear").tiled();

}  // namespace

Dims linear_shape(const ConstTensor& x, const Weights& w, const LinearOptions& options) {
  return LinearArguments(kCheck.beside(x), x, w, options).result_shape;
}

void linear(Context& context, const ConstTensor& x, const Weights& w, const Tensor& out,
            const LinearOptions& options) {
  const Checker check = kCheck.beside(x);
  const LinearArguments given(check, x, w, options);
  given.check_output(check, "out", out, x.dtype(), given.result_shape);
  Call call(context, check);
  if (check.is_cuda() && !given.w.is_floats()) return cuda::linear_on_frozen(call, given, out);
  if (check.is_cuda()) return cuda::linear(call, given, options.precision, out);
  if (given.expert_ids) check_expert_ids(check, *given.expert_ids, given.experts());
  given.w.check_suits(call);
  cpu::linear(call, given, out);
}

}  // namespace halmoe
