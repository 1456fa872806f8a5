#include "runtime/src/cpu/layer/forward.h"

#include "kernels/scatter.h"
#include "runtime/src/cpu/layer/projections.h"
#include "runtime/src/cpu/routing/sort.h"

namespace halmoe::internal::cpu {
namespace {

/// Tokens go a chunk at a time, whose rows fit this. Each chunk reads the weights again, so it is
/// as large as a workspace of 256 MiB allows.
constexpr int64_t kChunkBytes = int64_t{192} << 20;

/// The workspace for one chunk of tokens, and the steps that fill it. The addend is one more slot
/// of each token, with a weight of 1 and rows of its own after the experts' rows.
class Chunks {
 public:
  Chunks(Call& call, const LayerOperands& layer, const Batch& batch)
      : executor_(call.executor()),
        layer_(layer),
        batch_(batch),
        top_k_(batch.expert_ids.shape()[1]),
        slots_(top_k_ + (batch.addend ? 1 : 0)),
        tokens_(tokens_per_chunk()),
        engine_(call, {InputProjection::shape(layer.spec(), tokens_ * top_k_),
                       OutputProjection::shape(layer.spec(), tokens_ * top_k_)}),
        hidden_(scratch_matrix(call, DType::f32, tokens_ * top_k_, hidden_width())),
        routed_(scratch_matrix(call, DType::f32, tokens_ * slots_, layer.spec().model_width)),
        slot_weights_(scratch_matrix(call, DType::f32, tokens_, slots_)),
        slot_rows_(call.scratch<int32_t>(tokens_ * slots_)),
        sorted_(scratch_for_sorting(call, tokens_ * top_k_, layer.spec().experts)),
        out_(call, Matrix::of(batch.out), tokens_) {}

  void run() const {
    const Range all{0, batch_.x.shape()[0]};
    for (int64_t first = 0; first < all.end; first += tokens_) {
      const Range tokens = all.from(first, tokens_);
      run_experts(tokens);
      if (layer_.spec().model_width > 0) combine(tokens);
    }
  }

 private:
  [[nodiscard]] int64_t hidden_width() const {
    return round_up(layer_.spec().expert_width, kHiddenGranule);
  }

  [[nodiscard]] int64_t tokens_per_chunk() const {
    constexpr int64_t kMapsPerSlot = 4;
    const int64_t width = layer_.spec().model_width;
    const int64_t floats = slots_ * (hidden_width() + width + kMapsPerSlot) + width;
    const int64_t most = kChunkBytes / size_of(DType::f32) / floats;
    return even_piece(batch_.x.shape()[0], std::max<int64_t>(most, 1));
  }

  void run_experts(Range tokens) const {
    const ConstTensor& all_ids = batch_.expert_ids;
    const ConstTensor ids(Matrix::of(all_ids).row_block(tokens).data, all_ids.dtype(),
                          {tokens.size(), top_k_}, all_ids.strides());
    const int64_t rows = tokens.size() * top_k_;
    SortedAssignments sorted = sorted_;
    sorted.row_of_assignment = sorted.row_of_assignment.first(rows);
    sort_by_expert(ids, {}, sorted);

    const Matrix x = Matrix::of(batch_.x).row_block(tokens);
    Matrix saved;
    if (batch_.pre_activations) {
      saved = Matrix::of(*batch_.pre_activations)
                  .row_block({tokens.begin * top_k_, tokens.end * top_k_});
      for (int64_t assignment = 0; assignment < rows; ++assignment) {
        if (sorted.row_of_assignment[assignment] < 0)
          fill_with_zeros(executor_, saved.row(assignment));
      }
    }
    engine_.run(InputProjection(layer_, x, sorted.assignment_of_row, top_k_, hidden_, saved),
                InputProjection::shape(layer_.spec(), rows), sorted.ends);
    engine_.run(OutputProjection(layer_, hidden_, routed_),
                OutputProjection::shape(layer_.spec(), rows), sorted.ends);
  }

  void combine(Range tokens) const {
    const int64_t count = tokens.size();
    const int64_t first_addend_row = count * top_k_;
    for (int64_t token = 0; token < count; ++token) {
      const auto slots = slot_rows_.subspan(token * slots_, slots_);
      std::ranges::copy(sorted_.row_of_assignment.subspan(token * top_k_, top_k_), slots.begin());
      if (batch_.addend) slots.back() = static_cast<int32_t>(first_addend_row + token);
    }
    copy(executor_, Matrix::of(batch_.weights).row_block(tokens),
         slot_weights_.block({0, count}, {0, top_k_}));
    if (batch_.addend) {
      copy(executor_, Matrix::ones(count, 1), slot_weights_.block({0, count}, {top_k_, slots_}));
      copy(executor_, Matrix::of(*batch_.addend).row_block(tokens),
           routed_.row_block({first_addend_row, first_addend_row + count}));
    }
    launch(executor_, kernels::scatter(executor_.isa(), DType::f32, batch_.out.dtype()),
           routed_.buffer(), buffer_of(slot_rows_),
           Buffer(slot_weights_.data, DType::f32, {{count * slots_}}), slots_,
           out_.rows(tokens).buffer());
    out_.finish(executor_, tokens);
  }

  const Executor& executor_;
  const LayerOperands& layer_;
  const Batch& batch_;
  int64_t top_k_;
  int64_t slots_;
  int64_t tokens_;
  MatmulEngine engine_;
  Matrix hidden_;
  Matrix routed_;
  Matrix slot_weights_;
  std::span<int32_t> slot_rows_;
  SortedAssignments sorted_;
  DenseOutput out_;
};

}  // namespace

void forward(Call& call, const LayerOperands& layer, const Batch& batch) {
  check_expert_ids(call.check(), batch.expert_ids, layer.spec().experts);
  const bool saves = batch.pre_activations && element_count(batch.pre_activations->shape()) > 0;
  if (saves || element_count(batch.x.shape()) > 0) Chunks(call, layer, batch).run();
}

}  // namespace halmoe::internal::cpu
