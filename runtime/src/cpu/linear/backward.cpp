// For a row of x that expert e takes, and dy the gradient of its result:
//
//   dx += dy @ w[e]      dw[e] += dy^T x      d bias[e] += dy
#include "kernels/scatter.h"
#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/cpu/linear/rows.h"
#include "runtime/src/cpu/matmul/weight_gradient.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"

namespace halmoe::internal::cpu {
namespace {

/// WeightGradient wants an axis for the expert, which the gradients of one matrix lack.
std::optional<Tensor> by_expert(const LinearArguments& given, const std::optional<Tensor>& out) {
  if (!out || given.expert_ids) return out;
  Dims shape{1};
  Dims strides{0};
  for (int axis = 0; axis < out->rank(); ++axis) {
    shape.push_back(out->shape()[axis]);
    strides.push_back(out->strides()[axis]);
  }
  return Tensor(out->data(), out->dtype(), shape, strides);
}

/// The workspace of the backward pass, and the steps that fill it.
class Backward {
 public:
  Backward(Call& call, const LinearArguments& given, const ConstTensor& grad,
           const LinearGradients& out)
      : executor_(call.executor()),
        given_(given),
        grad_(grad),
        out_(out),
        weights_(given.w),
        order_(call, given),
        choice_(choose_backward(executor_.features(), {weights_.type()}, given.rounding)),
        x_shape_{.choices = {choice_},
                 .groups = given.experts(),
                 .rows = given.rows,
                 .depth = given.columns(),
                 .columns = given.depth(),
                 .widened_bytes = weights_.widened_bytes()},
        w_(call, choice_, by_expert(given, out.w), given.rows),
        bias_(call, choose_exact(executor_.features(), DType::f32, DType::f32),
              by_expert(given, out.bias), given.rows),
        engine_(call, {x_shape_, w_.shape(), bias_.shape()}) {
    if (out.w || out.bias) sorted_grad_ = as_factor(call, grad, 1);
    if (out.w) sorted_x_ = as_factor(call, given.x, given.uses_of_row);
    if (out.x && given.uses_of_row != 1) {
      const int64_t tokens = element_count(leading_axes(given.x.shape()));
      terms_ = scratch_matrix(call, DType::f32, given.rows, given.depth());
      token_sums_ = scratch_matrix(call, out.x->dtype(), tokens, given.depth());
    }
  }

  void run() const {
    w_.run(engine_, sorted_grad_, sorted_x_, 0, order_.ends());
    bias_.run(engine_, Matrix::ones(given_.rows, 1), sorted_grad_, 0, order_.ends());
    if (!out_.x || element_count(out_.x->shape()) == 0) return;
    if (given_.uses_of_row != 1) return sum_over_slots(*out_.x);
    const SortedRows result(*out_.x, order_.assignment_of_row());
    multiply_grad(result);
    result.clear_unrouted(executor_, order_);
  }

 private:
  /// One sorted matrix. It may stand on the right of a product, where a path rounds nothing itself.
  [[nodiscard]] Matrix as_factor(Call& call, const ConstTensor& tensor, int64_t uses_of_row) const {
    const SortedRows rows(tensor, order_.assignment_of_row(), uses_of_row);
    const DType dtype = choice_.staged_type(tensor.dtype());
    if (const auto matrix = rows.matrix(); matrix && matrix->dtype == dtype) return *matrix;
    const Matrix sorted =
        scratch_matrix(call, dtype, given_.rows, tensor.shape()[tensor.rank() - 1]);
    const Range routed{0, order_.routed_rows()};
    rows.read(executor_, routed, {0, sorted.columns}, sorted.row_block(routed));
    return sorted;
  }

  void multiply_grad(const SortedRows& result) const {
    const auto operand_of = [&](int64_t expert) { return weights_.transposed(expert); };
    engine_.run(RowProduct(SortedRows(grad_, order_.assignment_of_row()), operand_of, result),
                x_shape_, order_.ends());
  }

  /// Where a token's slots share its row of x, their terms are added in float32.
  void sum_over_slots(const Tensor& out) const {
    multiply_grad(SortedRows(terms_));
    launch(executor_, kernels::scatter(executor_.features(), DType::f32, token_sums_.dtype),
           terms_.buffer(), buffer_of(order_.row_of_assignment()),
           Matrix::ones(1, given_.rows).row_buffer(), given_.uses_of_row, token_sums_.buffer());
    SortedRows(out).write(executor_, {0, token_sums_.rows}, {0, token_sums_.columns}, token_sums_);
  }

  const Executor& executor_;
  const LinearArguments& given_;
  const ConstTensor& grad_;
  const LinearGradients& out_;
  StoredWeights weights_;
  RowOrder order_;
  Choice choice_;
  MatmulShape x_shape_;
  WeightGradient w_;
  WeightGradient bias_;
  MatmulEngine engine_;
  Matrix sorted_grad_;
  Matrix sorted_x_;
  Matrix terms_;
  Matrix token_sums_;
};

}  // namespace

void linear_backward(Call& call, const LinearArguments& given, const ConstTensor& grad,
                     const LinearGradients& out) {
  Backward(call, given, grad, out).run();
}

}  // namespace halmoe::internal::cpu
