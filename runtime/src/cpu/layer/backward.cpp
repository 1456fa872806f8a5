// For an assignment to expert e with weight w, and dy its token's gradient:
//
//   dh = dy @ down[e]                 dw = <dh, hidden> + <dy, down_bias[e]>
//   dp = w dh * act'(pre_activations)
//   d down[e]    += dy^T (w hidden)   d down_bias[e]    += w dy
//   d gate_up[e] += dp^T x            d gate_up_bias[e] += dp
//   dx += dp @ gate_up[e]
#include "runtime/src/cpu/layer/backward.h"

#include "kernels/gather.h"
#include "runtime/src/cpu/layer/activation_gradient.h"
#include "runtime/src/cpu/layer/adapters.h"
#include "runtime/src/cpu/layer/token_sums.h"
#include "runtime/src/cpu/matmul/weight_gradient.h"

namespace halmoe::internal::cpu {
namespace {

/// Experts go a run at a time, whose rows fit this. A run holds whole experts, so that each weight
/// gradient is one sum, rounded once.
constexpr int64_t kRunBytes = int64_t{128} << 20;

/// out[i] = source[map[i] / top_k], or zeros where map[i] is -1. Both have dense rows.
void gather_rows(const Executor& executor, const Matrix& source, std::span<const int32_t> map,
                 int64_t top_k, const Matrix& out) {
  if (out.empty()) return;
  launch(executor, kernels::gather(executor.features(), source.dtype), source.buffer(),
         buffer_of(map), Matrix::ones(1, source.rows * top_k).row_buffer(), top_k, false,
         out.buffer());
}

/// Each row times `operand_of(its expert)`. If there are `adapters`, it is the gradient of their
/// input.
template <class OperandOf>
class TimesMatrices final : public RowsInOrder {
 public:
  TimesMatrices(const Run& run, const Matrix& x, OperandOf operand_of,
                const MatmulAdapters* adapters, const Matrix& out)
      : RowsInOrder(x, out),
        first_expert_(run.experts.begin),
        operand_of_(operand_of),
        adapters_(adapters) {}

  [[nodiscard]] Operand operand(int64_t group, int /*part*/) const override {
    return operand_of_(first_expert_ + group);
  }

  void add_terms(const Executor& executor, int64_t group, int /*part*/, Range rows, Range columns,
                 const Matrix& sums) const override {
    if (adapters_ == nullptr) return;
    adapters_->add_to_input_gradient(executor, first_expert_ + group, rows, columns, sums);
  }

 private:
  int64_t first_expert_;
  OperandOf operand_of_;
  const MatmulAdapters* adapters_;
};

/// One dense column of the routing weights, by assignment.
Matrix as_column(Call& call, const ConstTensor& weights) {
  Matrix dense = Matrix::of(weights);
  if (!is_dense(weights)) {
    dense = scratch_matrix(call, dense.dtype, dense.rows, dense.columns);
    copy(call.executor(), Matrix::of(weights), dense);
  }
  return Matrix::dense(dense.data, dense.dtype, dense.rows * dense.columns, 1);
}

/// The workspace for one run of experts, and the steps that fill it.
class Runs {
 public:
  Runs(Call& call, const LayerOperands& layer, const BackwardBatch& batch, const Adapters& adapters)
      : executor_(call.executor()),
        layer_(layer),
        spec_(layer.spec),
        out_(batch.out),
        top_k_(batch.expert_ids.shape()[1]),
        runs_(call, batch.expert_ids, spec_.experts, rows_per_run(batch.x.shape()[0])),
        choice_(choose_backward(executor_.features(),
                                {layer.input(0).type(), layer.input(1).type(), layer.down.type()},
                                spec_.rounding(batch.x.dtype()))),
        float_choice_(choose_exact(executor_.features(), DType::f32, DType::f32)),
        most_rows_(runs_.most_rows()),
        x_(with_dense_rows(call, Matrix::of(batch.x), factor_type(batch.x.dtype()))),
        grad_(with_dense_rows(call, Matrix::of(batch.grad), factor_type(batch.grad.dtype()))),
        weights_(as_column(call, batch.weights)),
        gathered_(scratch_matrix(call, DType::f32, most_rows_, spec_.model_width)),
        rows_{.hidden_gradient = scratch_matrix(call, DType::f32, most_rows_, spec_.expert_width),
              .weights = scratch_matrix(call, DType::f32, most_rows_, 1),
              .bias_terms = scratch_matrix(call, DType::f32, most_rows_, 1),
              .projected_gradient =
                  scratch_matrix(call, choice_.staged_type(), most_rows_, spec_.projected_width()),
              .weighted_hidden =
                  scratch_matrix(call, choice_.staged_type(), most_rows_, spec_.expert_width),
              .weight_gradient = scratch_matrix(call, DType::f32, most_rows_, 1)},
        activation_(call, spec_, Matrix::of(batch.pre_activations),
                    out_.weights ? Matrix::of(*out_.weights) : Matrix()),
        inputs_{{{call, choice_, out_.gate_up, most_rows_}, {call, choice_, out_.up, most_rows_}}},
        input_bias_(call, float_choice_, out_.gate_up_bias, most_rows_),
        down_(call, choice_, out_.down, most_rows_),
        down_bias_(call, float_choice_, out_.down_bias, most_rows_),
        engine_(call, {shape_of(choice_, spec_.model_width, spec_.expert_width),
                       shape_of(float_choice_, spec_.model_width, 1),
                       shape_of(choice_, input_rows(), spec_.model_width), inputs_[0].shape(),
                       inputs_[1].shape(), input_bias_.shape(), down_.shape(), down_bias_.shape()}),
        adapters_(call, layer, adapters, batch.expert_ids, most_rows_) {
    if (out_.x && !x_.empty()) {
      x_gradient_.emplace(call, Matrix::of(*out_.x), top_k_, layer.input_matrices(), most_rows_);
    }
  }

  void run() {
    // An assignment with no expert is in no run.
    if (out_.weights) fill_with_zeros(executor_, Matrix::of(*out_.weights));
    // With no experts there is still one run, which writes zeros.
    for (int64_t first = 0, end = -1; end < spec_.experts; first = end) {
      const Run run = runs_.next(first);
      end = run.experts.end;
      through_down(run);
      through_gate_up(run);
    }
    adapters_.input.store_gradients(executor_);
    adapters_.output.store_gradients(executor_);
  }

 private:
  /// One expert's rows must fit. They outnumber the tokens only if tokens name it twice.
  [[nodiscard]] int64_t rows_per_run(int64_t tokens) const {
    const int64_t floats = 4 * spec_.expert_width + 2 * spec_.model_width + 4;
    return std::max(kRunBytes / size_of(DType::f32) / floats, tokens);
  }

  /// In a weight's gradient, rows also stand on the right, where a path rounds nothing itself.
  [[nodiscard]] DType factor_type(DType given) const { return choice_.staged_type(given); }

  [[nodiscard]] int64_t input_rows() const {
    return spec_.projected_width() / layer_.input_matrices();
  }

  [[nodiscard]] MatmulShape shape_of(const Choice& choice, int64_t depth, int64_t columns) const {
    return {
        .choices = {choice},
        .groups = spec_.experts,
        .rows = most_rows_,
        .depth = depth,
        .columns = columns,
        .widened_bytes = std::max({layer_.input(0).widened_bytes(), layer_.input(1).widened_bytes(),
                                   layer_.down.widened_bytes()})};
  }

  /// Valid until the next call.
  [[nodiscard]] Matrix in_routed_order(const Run& run, const Matrix& tokens) const {
    const Matrix rows = Matrix::dense(gathered_.data, tokens.dtype, run.rows(), tokens.columns);
    gather_rows(executor_, tokens, run.assignments, top_k_, rows);
    return rows;
  }

  void multiply(const Choice& choice, const Run& run, const Matrix& x, const auto& operand_of,
                const Matrix& out, const MatmulAdapters* adapters = nullptr) const {
    MatmulShape shape = shape_of(choice, x.columns, out.columns);
    shape.groups = run.experts.size();
    engine_.run(TimesMatrices(run, x, operand_of, adapters, out), shape, run.ends);
  }

  void through_down(const Run& run) const {
    const Range local{0, run.rows()};
    const Matrix grad = in_routed_order(run, grad_);
    ActivationGradient::Rows rows = rows_;
    rows.weights = rows.weights.row_block(local);
    rows.bias_terms = rows.bias_terms.row_block(local);
    // The bias terms' memory is free until they are computed.
    const Matrix as_stored = Matrix::dense(rows.bias_terms.data, weights_.dtype, run.rows(), 1);
    gather_rows(executor_, weights_, run.assignments, 1, as_stored);
    copy(executor_, as_stored.transposed(), rows.weights.transposed());

    const bool goes_further = out_.x || out_.weights || out_.gate_up || out_.up ||
                              out_.gate_up_bias || !adapters_.input.empty() ||
                              !adapters_.output.empty();
    adapters_.output.narrow_gradient(run, {grad_, top_k_});
    if (goes_further) {
      const auto down = [&](int64_t expert) { return layer_.down.transposed(expert); };
      multiply(choice_, run, grad, down, rows.hidden_gradient, &adapters_.output);
    } else {
      fill_with_zeros(executor_, rows.hidden_gradient.row_block(local));
    }
    if (const auto& biases = layer_.down_bias; biases && out_.weights) {
      const auto bias = [&](int64_t expert) { return Operand{biases->row(expert).transposed()}; };
      multiply(float_choice_, run, grad, bias, rows.bias_terms);
    } else {
      fill_with_zeros(executor_, rows.bias_terms);
    }
    if (goes_further || out_.down) activation_.run(run.assignments, rows);
    down_.run(engine_, grad, rows.weighted_hidden, run.experts.begin, run.ends);
    down_bias_.run(engine_, rows.weights, grad, run.experts.begin, run.ends);
    adapters_.output.sum_gradients(run, {rows.weighted_hidden}, {grad_, top_k_});
  }

  void through_gate_up(const Run& run) {
    input_bias_.run(engine_, Matrix::ones(run.rows(), 1), rows_.projected_gradient,
                    run.experts.begin, run.ends);
    const Matrix x = out_.gate_up || out_.up ? in_routed_order(run, x_) : Matrix();
    adapters_.input.narrow_gradient(run, {rows_.projected_gradient});
    for (int part = 0; part < layer_.input_matrices(); ++part) {
      const Matrix gradient =
          rows_.projected_gradient.column_block({part * input_rows(), (part + 1) * input_rows()});
      inputs_[part].run(engine_, gradient, x, run.experts.begin, run.ends);
      const auto matrix = [&](int64_t expert) { return layer_.input(part).transposed(expert); };
      const MatmulAdapters* adapters = part == 0 ? &adapters_.input : nullptr;
      if (x_gradient_) multiply(choice_, run, gradient, matrix, x_gradient_->terms(part), adapters);
    }
    adapters_.input.sum_gradients(run, {x_, top_k_}, {rows_.projected_gradient});
    if (x_gradient_) {
      x_gradient_->add(runs_, run, run.experts.end == spec_.experts);
    }
  }

  const Executor& executor_;
  const LayerOperands& layer_;
  const LayerSpec& spec_;
  const MoeGradients& out_;
  int64_t top_k_;
  ExpertRuns runs_;
  Choice choice_;
  Choice float_choice_;  ///< For the biases, whose products are few.
  int64_t most_rows_;
  Matrix x_;
  Matrix grad_;
  Matrix weights_;
  Matrix gathered_;
  ActivationGradient::Rows rows_;
  ActivationGradient activation_;
  std::array<WeightGradient, 2> inputs_;  ///< Of gate_up and up.
  WeightGradient input_bias_;
  WeightGradient down_;
  WeightGradient down_bias_;
  MatmulEngine engine_;
  LayerAdapters adapters_;
  std::optional<TokenSums> x_gradient_;
};

}  // namespace

void backward(Call& call, const LayerOperands& layer, const BackwardBatch& batch,
              const Adapters& adapters) {
  Runs(call, layer, batch, adapters).run();
}

}  // namespace halmoe::internal::cpu
