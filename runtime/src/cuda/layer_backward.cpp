#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {
namespace {

class Backward {
 public:
  Backward(Queue& queue, const WeightsInPlace& layer, const BackwardBatch& batch)
      : queue_(queue),
        layer_(layer),
        spec_(layer.spec()),
        batch_(batch),
        out_(batch.out),
        top_k_(batch.expert_ids.shape()[1]),
        ids_(flat_indices(queue, batch.expert_ids, spec_.experts)),
        weights_(as_row(queue, batch.weights)),
        type_(operand_type(queue, layer, batch.x.dtype(), std::ssize(ids_))),
        multiplier_(Groups::of_ids(queue, ids_, spec_.experts), type_),
        grad_(as_dense(queue, Matrix::of(batch.grad), type_)) {}

  void run() {
    const bool needs_projected = out_.x || out_.gate_up || out_.up || out_.gate_up_bias;
    Matrix saved = Matrix::of(batch_.pre_activations);
    Matrix of_hidden;
    if (needs_projected || out_.weights) {
      of_hidden =
          multiplier_.product({grad_, top_k_, Stack::of(layer_.down().stacked())}, saved.dtype);
    }
    saved = as_dtype(queue_, saved, of_hidden.dtype);
    Matrix hidden;
    if (out_.weights || out_.down)
      hidden = activate(queue_, spec_, GateAndUp::of(saved, spec_.gating));
    if (out_.weights) write_routing_weights(hidden, of_hidden, *out_.weights);
    if (out_.down || out_.down_bias) write_down(hidden);
    if (!needs_projected) return;
    const Matrix of_projected = activate_backward(queue_, spec_, saved, of_hidden, weights_);
    if (out_.gate_up || out_.up || out_.gate_up_bias) write_gate_up(of_projected);
    if (out_.x) write_x(of_projected, Matrix::of(*out_.x));
  }

 private:
  /// A routed row times its token's gradient, taken before the down product, plus the bias's share.
  void write_routing_weights(const Matrix& hidden, const Matrix& of_hidden, const Tensor& out) {
    const int64_t rows = std::ssize(ids_);
    const auto dots = [&](const MovedRows& left, const Matrix& right) {
      const Matrix result = scratch_matrix(queue_, DType::f32, 1, rows);
      dot_rows(queue_, left, right, result);
      return Matrix::dense(result.data, DType::f32, rows, 1);
    };
    RoutedRows shares{dots({hidden, identity_map(queue_, rows)}, of_hidden), ids_, spec_.experts};
    if (const auto bias = matrix_of(layer_.down_bias()))
      shares.addend = dots({*bias, ids_, top_k_}, grad_);
    Matrix total = shares.rows;
    if (shares.addend) {
      total = scratch_matrix(queue_, DType::f32, rows, 1);
      combine(queue_, shares, total);
    }
    convert(queue_, {total.data, DType::f32, out.shape()}, out);
  }

  void write_down(const Matrix& hidden) {
    Groups& groups = multiplier_.groups;
    const Matrix grad = groups.in_order(grad_, top_k_);
    if (out_.down)
      multiplier_.wgrad(grad, groups.in_order(hidden, 1, weights_), Stack::of(*out_.down));
    if (out_.down_bias) multiplier_.sum_rows(grad, weights_, Matrix::of(*out_.down_bias));
  }

  void write_gate_up(const Matrix& of_projected) {
    const Matrix grad = multiplier_.groups.in_order(of_projected);
    if (out_.gate_up_bias) multiplier_.sum_rows(grad, {}, Matrix::of(*out_.gate_up_bias));
    if (!out_.gate_up && !out_.up) return;
    const Matrix x = multiplier_.groups.in_order(Matrix::of(batch_.x), top_k_);
    if (out_.gate_up)
      multiplier_.wgrad(columns_of_part(layer_, grad, 0), x, Stack::of(*out_.gate_up));
    if (out_.up) multiplier_.wgrad(columns_of_part(layer_, grad, 1), x, Stack::of(*out_.up));
  }

  /// With a separate up, the gate's share is the addend of the up's.
  void write_x(const Matrix& of_projected, const Matrix& out) {
    RoutedRows routed{.ids = ids_, .experts = spec_.experts, .top_k = top_k_};
    for (int part = 0; part < layer_.input_matrices(); ++part) {
      routed.rows = multiplier_.product({.x = columns_of_part(layer_, of_projected, part),
                                         .weights = Stack::of(layer_.input(part).stacked())},
                                        out.dtype);
      const bool is_last = part == layer_.input_matrices() - 1;
      const Matrix sum =
          is_last ? out : scratch_matrix(queue_, routed.rows.dtype, out.rows, out.columns);
      combine(queue_, routed, sum);
      routed.addend = sum;
    }
  }

  Queue& queue_;
  const WeightsInPlace& layer_;
  const LayerSpec& spec_;
  const BackwardBatch& batch_;
  const MoeGradients& out_;
  int64_t top_k_;
  Indices ids_;
  Matrix weights_;
  DType type_;
  Multiplier multiplier_;
  Matrix grad_;
};

}  // namespace

void moe_backward(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch) {
  Queue queue(call);
  const LayerSpec& spec = layer.spec();
  if (queue.checks_indices()) {
    check_expert_ids(call.check(), queue.read_back(batch.expert_ids), spec.experts);
  }
  if (element_count(batch.expert_ids.shape()) == 0 || spec.experts == 0 || spec.model_width == 0) {
    const MoeGradients& out = batch.out;
    return fill_with_zeros(queue, {out.x, out.weights, out.gate_up, out.down, out.up,
                                   out.gate_up_bias, out.down_bias});
  }
  queue.rehearsed([&] { Backward(queue, layer, batch).run(); });
}

}  // namespace halmoe::internal::cuda
