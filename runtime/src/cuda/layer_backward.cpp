#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/adapter.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/cuda/matmul/fit.h"

namespace halmoe::internal::cuda {
namespace {

class Backward {
 public:
  Backward(Queue& queue, const BackwardWeights& layer, const BackwardBatch& batch)
      : queue_(queue),
        layer_(layer),
        spec_(layer.spec),
        batch_(batch),
        out_(batch.out),
        top_k_(batch.expert_ids.shape()[1]),
        ids_(flat_indices(queue, batch.expert_ids, spec_.experts)),
        weights_(as_row(queue, batch.weights)),
        type_(layer.type),
        multiplier_(Groups::of_ids(queue, ids_, spec_.experts), type_),
        grad_(as_dense(queue, Matrix::of(batch.grad), type_)),
        joined_ranks_(out_.x && between(batch.pre_activations.dtype()) == DType::bf16
                          ? joinable_ranks(layer.adapters)
                          : 0) {}

  void run() {
    const Adapters& adapters = layer_.adapters;
    const bool needs_projected =
        out_.x || out_.gate_up || out_.up || out_.gate_up_bias || adapters.gate_up || adapters.up;
    const bool needs_weighted = out_.down || adapters.down;
    if (out_.down_bias) multiplier_.sum_rows(grouped_grad(), weights_, Matrix::of(*out_.down_bias));
    if (!needs_projected && !out_.weights && !needs_weighted) return;
    if (adapters.down) on_down_.emplace(multiplier_, *adapters.down, grad_, top_k_);
    const FusedGradients rows =
        through_activation({needs_projected, out_.weights.has_value(), needs_weighted,
                            round_up(joined_ranks_, layouts::cuda::kStepDepth)});
    if (out_.down) write_down(operand(rows.weighted_hidden, rows.uses), Stack::of(*out_.down));
    if (on_down_) on_down_->write_gradients(rows.weighted_hidden, 1);
    if (!needs_projected) return;
    through_input_adapters(rows.of_projected);
    const Operand of_projected = operand(rows.of_projected, rows.uses);
    if (out_.gate_up || out_.up || out_.gate_up_bias) write_gate_up(of_projected);
    if (out_.x) write_x(of_projected, Matrix::of(*out_.x));
  }

 private:
  /// Rows on their way into a product, and the one factor of their sums, for each row.
  struct Operand {
    Matrix rows;
    int64_t uses;
    std::optional<Matrix> factors;
  };

  /// In float16 a value on the way may overflow or vanish, where the gradients do not. Such values
  /// are float32, and are scaled to fit before each product.
  [[nodiscard]] DType between(DType wanted) const {
    return type_ == DType::bf16 && wanted == type_ ? type_ : DType::f32;
  }
  Operand operand(const Matrix& rows, int64_t uses) {
    if (type_ != DType::f16 || rows.empty()) return {rows, uses};
    const Fitted fitted = fit_all_rows(queue_, rows);
    return {fitted.rows, uses, fitted.factors};
  }

  /// Also writes the routing weights' gradient.
  FusedGradients through_activation(const Wanted& wanted) {
    const Matrix saved = Matrix::of(batch_.pre_activations);
    const bool needs_product = wanted.of_projected || wanted.hidden;
    if (layer_.down && type_ == DType::bf16 && needs_product) {
      if (const auto rows = multiply_and_activate_backward(
              multiplier_.groups, {grad_, top_k_, *layer_.down}, spec_, saved, weights_, wanted)) {
        const Matrix& terms = rows->of_weights;
        if (out_.weights)
          write_routing_weights(terms, filled(queue_, 1, terms.rows, terms.columns), *out_.weights);
        return *rows;
      }
    }
    const Matrix of_hidden = needs_product ? layer_.product(BackwardWeights::kDown, {})(
                                                 multiplier_, grad_, top_k_, between(saved.dtype))
                                           : unused_rows(between(saved.dtype));
    if (on_down_ && needs_product) on_down_->add_to_input_gradient(of_hidden);
    const ActivationGradients rows = activate_backward(
        queue_, spec_, as_dtype(queue_, saved, of_hidden.dtype), of_hidden, weights_, wanted);
    if (out_.weights) write_routing_weights(rows.hidden, of_hidden, *out_.weights);
    return {.of_projected = rows.of_projected, .weighted_hidden = rows.weighted_hidden, .uses = 1};
  }

  /// A routed row times its token's gradient, taken before the down product, plus the bias's share.
  void write_routing_weights(const Matrix& hidden, const Matrix& of_hidden, const Tensor& out) {
    const int64_t rows = std::ssize(ids_);
    const auto dots = [&](const MovedRows& left, const Matrix& right) {
      const Matrix result = scratch_matrix(queue_, DType::f32, 1, rows);
      dot_rows(queue_, left, right, result);
      return Matrix::dense(result.data, DType::f32, rows, 1);
    };
    RoutedRows shares{dots({hidden, identity_map(queue_, rows)}, of_hidden), ids_, spec_.experts};
    if (const auto& bias = layer_.down_bias) shares.addend = dots({*bias, ids_, top_k_}, grad_);
    Matrix total = shares.rows;
    if (shares.addend) {
      total = scratch_matrix(queue_, DType::f32, rows, 1);
      combine(queue_, shares, total);
    }
    convert(queue_, {total.data, DType::f32, out.shape()}, out);
  }

  void through_input_adapters(const Matrix& of_projected) {
    Range spare{of_projected.columns, of_projected.columns};
    for (const auto& [adapter, columns] : on_inputs(layer_.adapters)) {
      spare = {spare.end, spare.end + adapter.a.shape()[1]};
      const auto place =
          joined_ranks_ > 0 ? std::optional(of_projected.column_block(spare)) : std::nullopt;
      on_inputs_.emplace_back(multiplier_, adapter, of_projected.column_block(columns), 1, place)
          .write_gradients(Matrix::of(batch_.x), top_k_);
    }
  }

  GroupedRows grouped_grad() { return multiplier_.groups.grouped(grad_, top_k_); }

  /// Stands for the gradient of the hidden rows where nothing that is wanted depends on it.
  Matrix unused_rows(DType dtype) {
    Matrix rows = scratch_matrix(queue_, dtype, 1, spec_.expert_width);
    fill_with_zeros(queue_, tensor_of(rows));
    rows.rows = std::ssize(ids_);
    rows.row_stride = 0;
    return rows;
  }

  void write_down(const Operand& hidden, const Stack& out) {
    multiplier_.wgrad(grouped_grad(), multiplier_.groups.grouped(hidden.rows, hidden.uses), out,
                      hidden.factors);
  }

  void write_gate_up(const Operand& of_projected) {
    Groups& groups = multiplier_.groups;
    const auto& [rows, uses, factors] = of_projected;
    if (out_.gate_up_bias)
      multiplier_.sum_rows(groups.grouped(rows, uses), {}, Matrix::of(*out_.gate_up_bias), factors);
    if (!out_.gate_up && !out_.up) return;
    const auto write = [&](const GroupedRows& x) {
      for (const int part : {0, 1}) {
        const std::optional<Tensor>& out = part == 0 ? out_.gate_up : out_.up;
        if (!out) continue;
        multiplier_.wgrad(
            groups.grouped(columns_of_part(layer_.input_matrices, of_projected.rows, part),
                           of_projected.uses),
            x, Stack::of(*out), of_projected.factors);
      }
    };
    // Where each row of x is read this often, a sorted copy for the copy engine pays for itself.
    constexpr int64_t kFewestColumns = 1024;
    constexpr int64_t kFewestRows = 384;
    const Matrix x = Matrix::of(batch_.x);
    if (uses == 0 && rows.columns >= kFewestColumns && rows.rows >= kFewestRows * spec_.experts)
      return queue_.borrowing([&] { write({groups.in_order(x, top_k_)}); });
    write(groups.grouped(x, top_k_));
  }

  /// With a separate up, the gate's share is the addend of the up's.
  void write_x(const Operand& of_projected, const Matrix& out) {
    RoutedRows routed{
        .ids = ids_, .experts = spec_.experts, .top_k = top_k_, .weights = of_projected.factors};
    for (int part = 0; part < layer_.input_matrices; ++part) {
      const bool is_last = part == layer_.input_matrices - 1;
      Matrix rows = columns_of_part(layer_.input_matrices, of_projected.rows, part);
      std::vector<Stack> below;
      if (is_last && joined_ranks_ > 0) {
        rows.columns += joined_ranks_;
        for (const AdapterBackward& each : on_inputs_) below.push_back(each.a());
      }
      routed.rows =
          layer_.product(part, below)(multiplier_, rows, of_projected.uses, between(out.dtype));
      if (is_last && joined_ranks_ == 0) {
        for (const AdapterBackward& each : on_inputs_) each.add_to_input_gradient(routed.rows);
      }
      const Matrix sum =
          is_last ? out : scratch_matrix(queue_, routed.rows.dtype, out.rows, out.columns);
      combine(queue_, routed, sum);
      routed.addend = sum;
    }
  }

  Queue& queue_;
  const BackwardWeights& layer_;
  const LayerSpec& spec_;
  const BackwardBatch& batch_;
  const MoeGradients& out_;
  int64_t top_k_;
  Indices ids_;
  Matrix weights_;
  DType type_;
  Multiplier multiplier_;
  Matrix grad_;
  /// Columns of narrow rows that follow the gradient of the pre-activations.
  int64_t joined_ranks_;
  std::optional<AdapterBackward> on_down_;
  std::vector<AdapterBackward> on_inputs_;
};

}  // namespace

void moe_backward(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch) {
  Queue queue(call);
  const auto product = [&](int part, std::span<const Stack> /*below*/) {
    const WeightSet& weights = part == BackwardWeights::kDown ? layer.down() : layer.input(part);
    return transposed_product(Stack::of(weights.stacked()));
  };
  const int64_t rows = element_count(batch.expert_ids.shape());
  moe_backward(queue,
               {layer.spec(),
                layer.input_matrices(),
                matrix_of(layer.down_bias()),
                operand_type(queue, layer, batch.x.dtype(), rows),
                product,
                {},
                Stack::of(layer.down().stacked())},
               batch);
}

void moe_backward(Queue& queue, const BackwardWeights& layer, const BackwardBatch& batch) {
  const LayerSpec& spec = layer.spec;
  if (queue.checks_indices()) {
    check_expert_ids(queue.check(), queue.read_back(batch.expert_ids), spec.experts);
  }
  if (element_count(batch.expert_ids.shape()) == 0 || spec.experts == 0 || spec.model_width == 0) {
    const MoeGradients& out = batch.out;
    for (const auto& adapter : {layer.adapters.gate_up, layer.adapters.up, layer.adapters.down}) {
      if (adapter) fill_with_zeros(queue, {adapter->of_a, adapter->of_b});
    }
    return fill_with_zeros(queue, {out.x, out.weights, out.gate_up, out.down, out.up,
                                   out.gate_up_bias, out.down_bias});
  }
  queue.rehearsed([&] { Backward(queue, layer, batch).run(); });
}

}  // namespace halmoe::internal::cuda
