// Rows stay in assignment order: the matmul needs no sorting, which at a few tokens would cost as
// much as it does.

#include "runtime/src/cuda/layer.h"

#include "kernels/cuda_combine.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/matmul.h"

namespace halmoe::internal::cuda {
namespace {

/// Tokens go a chunk at a time, whose float32 rows fit this.
constexpr int64_t kChunkBytes = int64_t{256} << 20;

std::optional<Matrix> part_of(const std::optional<ConstTensor>& tensor, Range rows, Range columns) {
  return tensor ? std::optional(Matrix::of(*tensor).block(rows, columns)) : std::nullopt;
}

/// The workspace for one chunk of tokens, and the steps that fill it.
class DeviceChunks {
 public:
  DeviceChunks(Queue& queue, const WeightsInPlace& layer, const Batch& batch)
      : queue_(queue),
        layer_(layer),
        spec_(layer.spec()),
        batch_(batch),
        top_k_(batch.expert_ids.shape()[1]),
        tokens_(tokens_per_chunk()),
        ids_(flat_indices(queue, batch.expert_ids, spec_.experts)),
        weights_(as_row(queue, batch.weights)),
        x_(Matrix::of(scratch_tensor(queue, DType::f32, {tokens_, spec_.model_width}))),
        hidden_(
            Matrix::of(scratch_tensor(queue, DType::f32, {tokens_ * top_k_, spec_.expert_width}))),
        routed_(scratch_products(queue, tokens_ * top_k_, spec_.model_width)) {
    for (int part = 0; part < layer.input_matrices(); ++part) {
      projected_.at(part) = scratch_products(queue, tokens_ * top_k_, layer.input(part).shape()[1]);
    }
  }

  void run() const {
    const Range all{0, batch_.x.shape()[0]};
    for (int64_t first = 0; first < all.end; first += tokens_) {
      const Range tokens = all.from(first, tokens_);
      const Range assignments{tokens.begin * top_k_, tokens.end * top_k_};
      convert(queue_, tensor_of(Matrix::of(batch_.x).row_block(tokens)),
              tensor_of(x_.row_block({0, tokens.size()})));
      run_experts(assignments);
      if (spec_.model_width > 0) combine(tokens, assignments);
    }
  }

 private:
  [[nodiscard]] int64_t tokens_per_chunk() const {
    constexpr int64_t kPadding = 256;
    const int64_t floats = (top_k_ + 1) * (3 * spec_.expert_width + spec_.model_width + kPadding);
    const int64_t most = kChunkBytes / size_of(DType::f32) / floats;
    return even_piece(batch_.x.shape()[0], std::max<int64_t>(most, 1));
  }

  void project(const Matrix& rows, int64_t uses_per_row, const WeightSet& weights,
               const std::optional<Matrix>& bias, Range assignments, const Matrix& out) const {
    Stack matrices = Stack::of(weights.stacked());
    matrices.first = matrices.first.transposed();
    multiply(queue_,
             {.x = Stack::of_rows(rows),
              .tiles_per_entry = uses_per_row,
              .weights = matrices,
              .expert_of_tile = ids_.subspan(assignments.begin, assignments.size()),
              .bias = bias},
             out);
  }

  void run_experts(Range assignments) const {
    const Range rows{0, assignments.size()};
    const Range experts{0, spec_.experts};
    for (int part = 0; part < layer_.input_matrices(); ++part) {
      const Matrix sums = projected_.at(part).row_block(rows);
      const Range columns{part * sums.columns, (part + 1) * sums.columns};
      project(x_, top_k_, layer_.input(part), part_of(layer_.gate_up_bias(), experts, columns),
              assignments, sums);
      if (const auto saved = part_of(batch_.pre_activations, assignments, columns)) {
        convert(queue_, tensor_of(sums), tensor_of(*saved));
      }
    }
    activate(queue_, spec_,
             layer_.input_matrices() == 2 ? GateAndUp{projected_[0], projected_[1]}
                                          : GateAndUp::of(projected_[0], spec_.gating),
             hidden_.row_block(rows));
    project(hidden_, 1, layer_.down(), part_of(layer_.down_bias(), experts, {0, spec_.model_width}),
            assignments, routed_);
  }

  void combine(Range tokens, Range assignments) const {
    FlatWeights weights = flat_weights(weights_.column_block(assignments), x_.data);
    AnyFloats addend = any_floats(part_of(batch_.addend, tokens, {0, spec_.model_width}), x_.data);
    queue_.launch(kernels::cuda_combine(batch_.out.dtype()), routed_.buffer(),
                  buffer_of(ids_.subspan(assignments.begin, assignments.size())), spec_.experts,
                  weights.halves, weights.dtype, addend.halves, addend.dtype, top_k_,
                  Matrix::of(batch_.out).row_block(tokens).buffer());
  }

  const Queue& queue_;
  const WeightsInPlace& layer_;
  const LayerSpec& spec_;
  const Batch& batch_;
  int64_t top_k_;
  int64_t tokens_;
  std::span<const int32_t> ids_;
  Matrix weights_;
  Matrix x_;
  Matrix hidden_;
  Matrix routed_;
  std::array<Matrix, 2> projected_;
};

}  // namespace

void moe(Call& call, const WeightsInPlace& layer, const Batch& batch) {
  Queue queue(call);
  if (queue.checks_indices()) {
    check_expert_ids(call.check(), queue.read_back(batch.expert_ids), layer.spec().experts);
  }
  if (batch.x.shape()[0] > 0) DeviceChunks(queue, layer, batch).run();
}

}  // namespace halmoe::internal::cuda
