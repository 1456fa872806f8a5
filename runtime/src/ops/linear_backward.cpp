#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/core/arguments/gradient_outputs.h"
#include "runtime/src/cpu/linear/linear.h"

namespace halmoe {

void linear_backward(Context& context, const ConstTensor& x, const Weights& w,
                     const ConstTensor& grad, const LinearGradients& out,
                     const LinearOptions& options) {
  using namespace internal;
  constexpr Checker kCheck = Checker("linear_backward").tiled();
  const LinearArguments given(kCheck, x, w, options);
  kCheck.floats("grad", grad);
  kCheck.shape("grad", grad.shape(), given.result_shape, "as the result of linear is");
  kCheck.require(!out.bias || options.bias, "out.bias is given, but bias is not");
  if (out.w) given.w.require_floats(kCheck, kNoGradientOfItsOwn);
  check_gradient_outputs(
      kCheck,
      {{"out.x", out.x, x.shape()},
       {"out.w", out.w, given.expert_ids ? given.w.shape() : Dims{given.columns(), given.depth()}},
       {"out.bias", out.bias, options.bias ? options.bias->shape() : Dims()}},
      [&](Name name, const ConstTensor& gradient, const Dims& shape) {
        given.check_output(kCheck, name, gradient, gradient.dtype(), shape);
        kCheck.apart(name, gradient, {"grad", grad});
      });
  if (given.expert_ids) check_expert_ids(kCheck, *given.expert_ids, given.experts());
  Call call(context, kCheck);
  given.w.check_suits(call);
  cpu::linear_backward(call, given, grad, out);
}

}  // namespace halmoe
