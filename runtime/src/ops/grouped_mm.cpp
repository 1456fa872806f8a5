#include "halmoe/matmul.h"
#include "runtime/src/core/arguments/weight_set.h"
#include "runtime/src/cpu/matmul/matmul.h"
#include "runtime/src/cuda/matmul/matmul.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("grouped_mm");

Dims result_shape(const ConstTensor& x, const WeightSet& w) {
  const Checker check = kCheck.beside(x);
  w.require_floats(check, "besides linear, only moe and Experts take such weights");
  check.floats("x", x);
  check.rank("x", x, 2, "[R, K]");
  check.shape("w", w.shape(), {w.shape()[0], x.shape()[1], w.shape()[2]}, "[E, K, N]");
  if (x.dtype() != DType::f32 && w.dtype() != x.dtype()) {
    check.fail(ErrorKind::type, "w is ", w.dtype(), ", but must be ", x.dtype(), " as x is");
  }
  return {x.shape()[0], w.shape()[2]};
}

}  // namespace

Dims grouped_mm_shape(const ConstTensor& x, const Weights& w) {
  return result_shape(x, WeightSet(kCheck.beside(x), "w", w, "[E, K, N]"));
}

void grouped_mm(Context& context, const ConstTensor& x, const Weights& w,
                const ConstTensor& offsets, const Tensor& out) {
  const Checker check = kCheck.beside(x);
  const WeightSet weights(check, "w", w, "[E, K, N]");
  const Dims out_shape = result_shape(x, weights);
  check.integers("offsets", offsets);
  check.shape("offsets", offsets.shape(), {weights.shape()[0]}, "[E]");
  check.output("out", out, x.dtype(), out_shape, {{"x", x}, {"offsets", offsets}});
  weights.check_apart(check, "out", out);

  Call call(context, check);
  if (check.is_cuda()) return cuda::grouped_mm(call, x, weights.stacked(), offsets, out);
  cpu::grouped_mm(call, x, weights, offsets, out);
}

}  // namespace halmoe
