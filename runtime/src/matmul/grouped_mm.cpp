#include "halmoe/matmul.h"
#include "runtime/src/cuda/matmul.h"
#include "runtime/src/matmul/engine.h"
#include "runtime/src/matmul/groups.h"
#include "runtime/src/matmul/weight_set.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("grouped_mm");

class GroupedMm final : public RowsInOrder {
 public:
  GroupedMm(const Matrix& x, const WeightSet& weights, const Matrix& out)
      : RowsInOrder(x, out), weights_(weights) {}

  [[nodiscard]] Operand operand(int64_t group, int /*part*/) const override {
    return {.weights = weights_.matrix(group)};
  }

 private:
  const WeightSet& weights_;
};

Dims result_shape(const ConstTensor& x, const WeightSet& w) {
  const Checker check = kCheck.beside(x);
  w.refuse_quantized(check, "only moe and Experts take quantised weights");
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
  const MatmulShape shape{.groups = weights.shape()[0],
                          .rows = out_shape[0],
                          .depth = x.shape()[1],
                          .columns = out_shape[1]};
  check.integers("offsets", offsets);
  check.shape("offsets", offsets.shape(), {shape.groups}, "[E]");
  check.output("out", out, x.dtype(), out_shape, {{"x", x}, {"offsets", offsets}});
  weights.check_apart(check, "out", out);

  Call call(context, check);
  if (check.is_cuda()) return cuda::grouped_mm(call, x, weights.stacked(), offsets, out);
  const auto ends = read_group_ends(call, offsets, shape.rows);
  const MatmulEngine engine(call, {shape});
  const Matrix result = Matrix::of(out);
  engine.run(GroupedMm(Matrix::of(x), weights, result), shape, ends);
  fill_with_zeros(call.executor(), result.row_block({ends.empty() ? 0 : ends.back(), shape.rows}));
}

}  // namespace halmoe
