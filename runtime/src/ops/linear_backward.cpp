#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/core/arguments/gradient_outputs.h"
#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/cuda/matmul/matmul.h"
#include "runtime/src/cuda/packed.h"

namespace halmoe {

void linear_backward(Context& context, const ConstTensor& x, const Weights& w,
                     const ConstTensor& grad, const LinearGradients& out,
                     const LinearOptions& options) {
  using namespace internal;
  const Checker check = Checker("linear_backward").tiled().beside(x);
  const LinearArguments given(check, x, w, options);
  check.floats("grad", grad);
  check.shape("grad", grad.shape(), given.result_shape, "as the result of linear is");
  check.require(!out.bias || options.bias, "out.bias is given, but bias is not");
  if (out.w) given.w.require_floats(check, kNoGradientOfItsOwn);
  check_gradient_outputs(
      check,
      {{"out.x", out.x, x.shape()},
       {"out.w", out.w, given.expert_ids ? given.w.shape() : Dims{given.columns(), given.depth()}},
       {"out.bias", out.bias, options.bias ? options.bias->shape() : Dims()}},
      [&](Name name, const ConstTensor& gradient, const Dims& shape) {
        given.check_output(check, name, gradient, gradient.dtype(), shape);
        check.apart(name, gradient, {"grad", grad});
      });
  Call call(context, check);
  if (check.is_cuda() && !given.w.is_floats())
    return cuda::linear_backward_on_frozen(call, given, grad, out);
  if (check.is_cuda()) return cuda::linear_backward(call, given, options.precision, grad, out);
  if (given.expert_ids) check_expert_ids(check, *given.expert_ids, given.experts());
  given.w.check_suits(call);
  cpu::linear_backward(call, given, grad, out);
}

}  // namespace halmoe
