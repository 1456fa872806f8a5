#include "runtime/src/cuda/layer.h"

#include "kernels/cuda_combine_or_redo.h"
#include "kernels/cuda_redo_hidden.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/activation.h"

namespace halmoe::internal::cuda {
namespace {

/// Tokens go a chunk at a time, whose rows fit this. Tiles gain from long groups.
int64_t tokens_per_chunk(const LayerSpec& spec, const Dims& slots, DType type) {
  constexpr int64_t kPadding = 256;
  constexpr int64_t kBytes = int64_t{2} << 30;
  const int64_t elements = (slots[1] + 1) * (3 * spec.expert_width + spec.model_width + kPadding);
  return even_piece(slots[0], std::max<int64_t>(kBytes / size_of(type) / elements, 1));
}

/// As [K, N].
Stack matrices_of(const WeightSet& weights) {
  return Stack::of(weights.stacked()).transposed();
}

class Forward {
 public:
  Forward(Queue& queue, const WeightsInPlace& layer, DType type, const Chunk& chunk)
      : queue_(queue),
        layer_(layer),
        spec_(layer.spec()),
        chunk_(chunk),
        type_(type),
        multiplier_(Groups::of_ids(queue, chunk.routing.ids, spec_.experts), type),
        x_(as_dense(queue, chunk.x, type)),
        bias_(matrix_of(layer.gate_up_bias())) {}

  void run() {
    const Matrix hidden = hidden_rows();
    const Projection down{hidden, 1, matrices_of(layer_.down()), matrix_of(layer_.down_bias())};
    RoutedRows routed = chunk_.routing;
    routed.rows = multiplier_.product(down, chunk_.out.dtype);
    if (routed.rows.dtype == DType::f16) return combine_float16(routed, down);
    combine(queue_, routed, chunk_.out);
  }

 private:
  /// Without a gate, both are the same.
  [[nodiscard]] std::pair<Projection, Projection> gate_and_up() const {
    Projection gate{x_, chunk_.routing.top_k, matrices_of(layer_.input(0))};
    Projection up{x_, chunk_.routing.top_k, matrices_of(layer_.input(1))};
    if (layer_.input_matrices() == 1) {
      const GateAndUp halves = GateAndUp::of(gate.weights.first, spec_.gating);
      gate.weights.first = halves.gate;
      up.weights.first = halves.up;
    }
    if (bias_) {
      const GateAndUp halves = GateAndUp::of(*bias_, spec_.gating);
      gate.bias = halves.gate;
      up.bias = halves.up;
    }
    return {gate, up};
  }

  Matrix hidden_rows() {
    if (multiplier_.uses_tiles()) {
      const auto [gate, up] = gate_and_up();
      if (const auto rows =
              multiply_and_activate(multiplier_.groups, gate, up, spec_, chunk_.saved))
        return *rows;
    }
    if (layer_.input_matrices() == 1)
      return activate(queue_, spec_, GateAndUp::of(project(0), spec_.gating));
    const Matrix gate = project(0);
    const Matrix up = project(1);
    return activate(queue_, spec_, {gate, up});
  }

  Matrix project(int part) {
    Projection projection{x_, chunk_.routing.top_k, matrices_of(layer_.input(part))};
    if (bias_) projection.bias = columns_of_part(layer_.input_matrices(), *bias_, part);
    if (!chunk_.saved) return multiplier_.product(projection, type_);
    return multiplier_.product(
        projection, tensor_of(columns_of_part(layer_.input_matrices(), *chunk_.saved, part)));
  }

  /// Computes again, in float32, whatever overflowed on the way.
  void combine_float16(const RoutedRows& routed, const Projection& down) {
    const Matrix redone = scratch_matrix(queue_, DType::f32, routed.rows.rows, spec_.expert_width);
    const auto [gate, up] = gate_and_up();
    AnyFloats gate_bias = any_floats(gate.bias, x_.data);
    queue_.launch(kernels::cuda_redo_hidden(), routed.rows.buffer(), x_.buffer(),
                  buffer_of(routed.ids), routed.top_k, gate.weights.transposed().buffer(),
                  up.weights.transposed().buffer(), gate_bias.halves,
                  any_floats(up.bias, x_.data).halves, gate_bias.dtype,
                  spec_.gating != Gating::none, static_cast<int>(spec_.activation), spec_.alpha,
                  spec_.limit, redone.buffer());
    AnyFloats hidden = any_floats(down.x, x_.data);
    AnyFloats down_bias = any_floats(down.bias, x_.data);
    routed.launch(queue_, kernels::cuda_combine_or_redo, chunk_.out, hidden.halves, hidden.dtype,
                  redone.buffer(), down.weights.buffer(), down_bias.halves, down_bias.dtype);
  }

  Queue& queue_;
  const WeightsInPlace& layer_;
  const LayerSpec& spec_;
  const Chunk& chunk_;
  DType type_;
  Multiplier multiplier_;
  Matrix x_;
  std::optional<Matrix> bias_;
};

}  // namespace

void for_each_chunk(Queue& queue, const LayerSpec& spec, const Batch& batch, DType type,
                    const std::function<void(const Chunk&)>& run) {
  if (queue.checks_indices()) {
    check_expert_ids(queue.check(), queue.read_back(batch.expert_ids), spec.experts);
  }
  const Dims& slots = batch.expert_ids.shape();
  if (slots[0] == 0) return;
  const int64_t top_k = slots[1];
  const Indices ids = flat_indices(queue, batch.expert_ids, spec.experts);
  const Matrix weights = as_row(queue, batch.weights);
  const int64_t size = tokens_per_chunk(spec, slots, type);
  const auto chunk_of = [&](Range tokens) {
    const Range rows{tokens.begin * top_k, tokens.end * top_k};
    Chunk chunk{.x = Matrix::of(batch.x).row_block(tokens),
                .routing = {.ids = ids.subspan(rows.begin, rows.size()),
                            .experts = spec.experts,
                            .top_k = top_k,
                            .weights = weights.column_block(rows)},
                .out = Matrix::of(batch.out).row_block(tokens)};
    if (batch.addend) chunk.routing.addend = Matrix::of(*batch.addend).row_block(tokens);
    if (batch.pre_activations) chunk.saved = Matrix::of(*batch.pre_activations).row_block(rows);
    return chunk;
  };
  queue.rehearsed([&] {
    const Range all{0, slots[0]};
    for (int64_t first = 0; first < all.end; first += size) {
      queue.borrowing([&] { run(chunk_of(all.from(first, size))); });
    }
  });
}

void moe(Call& call, const WeightsInPlace& layer, const Batch& batch) {
  Queue queue(call);
  const DType type =
      operand_type(queue, layer, batch.x.dtype(), element_count(batch.expert_ids.shape()));
  for_each_chunk(queue, layer.spec(), batch, type,
                 [&](const Chunk& chunk) { Forward(queue, layer, type, chunk).run(); });
}

}  // namespace halmoe::internal::cuda
