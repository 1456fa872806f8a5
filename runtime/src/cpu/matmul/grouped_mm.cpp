// grouped_mm, and the gradient of its weights.

#include "runtime/src/core/arguments/groups.h"
#include "runtime/src/cpu/matmul/matmul.h"
#include "runtime/src/cpu/matmul/weight_gradient.h"

namespace halmoe::internal::cpu {
namespace {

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

}  // namespace

void grouped_mm(Call& call, const ConstTensor& x, const WeightSet& weights,
                const ConstTensor& offsets, const Tensor& out) {
  const MatmulShape shape{
      .choices = {choose_exact(call.executor().features(), weights.dtype(), x.dtype())},
      .groups = weights.shape()[0],
      .rows = out.shape()[0],
      .depth = x.shape()[1],
      .columns = out.shape()[1]};
  const auto ends = read_group_ends(call, offsets, shape.rows);
  const MatmulEngine engine(call, {shape});
  const Matrix result = Matrix::of(out);
  engine.run(GroupedMm(Matrix::of(x), weights, result), shape, ends);
  fill_with_zeros(call.executor(), result.row_block({ends.empty() ? 0 : ends.back(), shape.rows}));
}

void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out) {
  const auto ends = read_group_ends(call, offsets, x.shape()[0]);
  const WeightGradient gradient(
      call, choose_exact(call.executor().features(), x.dtype(), x.dtype()), out, x.shape()[0]);
  const MatmulEngine engine(call, {gradient.shape()});
  gradient.run(engine, Matrix::of(x), Matrix::of(grad), 0, ends);
}

}  // namespace halmoe::internal::cpu
