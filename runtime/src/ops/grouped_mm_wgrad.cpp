#include "halmoe/gradients.h"
#include "runtime/src/cpu/matmul/matmul.h"
#include "runtime/src/cuda/matmul/matmul.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("grouped_mm_wgrad");

}  // namespace

Dims grouped_mm_wgrad_shape(const ConstTensor& x, const ConstTensor& grad,
                            const ConstTensor& offsets) {
  const Checker check = kCheck.beside(x);
  check.floats("x", x);
  check.rank("x", x, 2, "[R, K]");
  check.floats("grad", grad);
  check.rank("grad", grad, 2, "[R, N]");
  check.shape("grad", grad.shape(), {x.shape()[0], grad.shape()[1]}, "[R, N]");
  if (grad.dtype() != x.dtype()) {
    check.fail(ErrorKind::type, "grad is ", grad.dtype(), ", but must be ", x.dtype(), " as x is");
  }
  check.integers("offsets", offsets);
  check.rank("offsets", offsets, 1, "[E]");
  return {offsets.shape()[0], x.shape()[1], grad.shape()[1]};
}

void grouped_mm_wgrad(Context& context, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out) {
  const Checker check = kCheck.beside(x);
  check.output("out", out, x.dtype(), grouped_mm_wgrad_shape(x, grad, offsets),
               {{"x", x}, {"grad", grad}, {"offsets", offsets}});
  Call call(context, check);
  if (check.is_cuda()) return cuda::grouped_mm_wgrad(call, x, grad, offsets, out);
  cpu::grouped_mm_wgrad(call, x, grad, offsets, out);
}

}  // namespace halmoe
