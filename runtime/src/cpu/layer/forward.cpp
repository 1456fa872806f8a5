#include "runtime/src/cpu/layer/forward.h"

#include "kernels/scatter.h"
#include "runtime/src/cpu/layer/projections.h"
#include "runtime/src/cpu/routing/sort.h"

namespace halmoe::internal::cpu {
namespace {

/// Tokens go a chunk at a time, whose rows fit this. Each chunk reads the weights again, so it is
/// as large as a workspace of 256 MiB allows.
constexpr int64_t kChunkBytes = int64_t{192} << 20;

/// The routed rows are the largest part of that, so they are computed and combined in bands of
/// columns. Each band stages the hidden rows again, which a narrower one would not repay.
constexpr int64_t kNarrowestBand = 512;

/// The workspace for one chunk of tokens, and the steps that fill it. The addend is one more slot
/// of each token, with a weight of 1 and rows of its own after the experts' rows.
class Chunks {
 public:
  Chunks(Call& call, const LayerOperands& layer, const Batch& batch, const Adapters& adapters)
      : executor_(call.executor()),
        layer_(layer),
        batch_(batch),
        top_k_(batch.expert_ids.shape()[1]),
        slots_(top_k_ + (batch.addend ? 1 : 0)),
        choices_(layer.choices(executor_.features(), batch.x.dtype(), batch.x.shape()[0])),
        tokens_(tokens_per_chunk()),
        band_(band_columns()),
        engine_(call, {InputProjection::shape(layer, choices_, tokens_ * top_k_),
                       OutputProjection::shape(layer.spec, choices_, tokens_ * top_k_, band_)}),
        hidden_(
            scratch_matrix(call, choices_.output.staged_type(), tokens_ * top_k_, hidden_width())),
        joined_(scratch_matrix(call, DType::f32, tokens_ * top_k_,
                               InputProjection::joined_width(layer))),
        routed_(scratch_matrix(call, DType::f32, tokens_ * slots_, band_)),
        slot_weights_(scratch_matrix(call, DType::f32, tokens_, slots_)),
        slot_rows_(call.scratch<int32_t>(tokens_ * slots_)),
        sorted_(scratch_for_sorting(call, tokens_ * top_k_, layer.spec.experts)),
        out_(call, Matrix::of(batch.out), tokens_),
        adapters_(call, layer, adapters, batch.expert_ids, tokens_ * top_k_) {}

  void run() const {
    const Range all{0, batch_.x.shape()[0]};
    for (int64_t first = 0; first < all.end; first += tokens_) {
      const Range tokens = all.from(first, tokens_);
      compute_hidden(tokens);
      list_slots(tokens);
      const Range columns{0, layer_.spec.model_width};
      for (int64_t column = 0; column < columns.end; column += band_) {
        compute_output(tokens, columns.from(column, band_));
      }
      out_.finish(executor_, tokens);
    }
  }

 private:
  [[nodiscard]] int64_t hidden_width() const {
    return round_up(layer_.spec.expert_width, kHiddenGranule);
  }

  /// All that a token takes but its routed rows.
  [[nodiscard]] int64_t bytes_per_token() const {
    constexpr int64_t kMapBytesPerSlot = 16;
    const int64_t joined_bytes = InputProjection::joined_width(layer_) * size_of(DType::f32);
    return slots_ * (hidden_width() * size_of(choices_.output.staged_type()) + joined_bytes +
                     kMapBytesPerSlot) +
           (layer_.spec.model_width + 1) * size_of(DType::f32);
  }

  [[nodiscard]] int64_t tokens_per_chunk() const {
    const int64_t band = std::min(layer_.spec.model_width, kNarrowestBand);
    const int64_t most = kChunkBytes / (bytes_per_token() + slots_ * band * size_of(DType::f32));
    return even_piece(batch_.x.shape()[0], std::max<int64_t>(most, 1));
  }

  [[nodiscard]] int64_t band_columns() const {
    const int64_t width = layer_.spec.model_width;
    if (width <= kNarrowestBand) return width;
    const int64_t bytes = kChunkBytes - tokens_ * bytes_per_token();
    const int64_t most = bytes / std::max<int64_t>(tokens_ * slots_ * size_of(DType::f32), 1);
    constexpr int64_t kGranule = layouts::kColumnGranule;
    return even_piece(width, std::max(most / kGranule * kGranule, kNarrowestBand), kGranule);
  }

  void compute_hidden(Range tokens) const {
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
    const Run run{{0, layer_.spec.experts}, sorted.assignment_of_row, sorted.ends};
    adapters_.input.narrow_input(run, {x, top_k_});
    const InputProjection projection(layer_, adapters_.input, x, sorted.assignment_of_row, top_k_,
                                     hidden_, joined_, saved);
    engine_.run(projection, InputProjection::shape(layer_, choices_, rows), sorted.ends);
    projection.finish(executor_, sorted.ends.empty() ? 0 : sorted.ends.back());
    adapters_.output.narrow_input(run, {hidden_.column_block({0, layer_.spec.expert_width})});
  }

  void list_slots(Range tokens) const {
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
    }
  }

  void compute_output(Range tokens, Range band) const {
    const int64_t rows = tokens.size() * top_k_;
    const Matrix routed = routed_.column_block({0, band.size()});
    engine_.run(OutputProjection(layer_, adapters_.output, hidden_, band, routed),
                OutputProjection::shape(layer_.spec, choices_, rows, band.size()), sorted_.ends);
    if (batch_.addend) {
      copy(executor_, Matrix::of(*batch_.addend).block(tokens, band),
           routed.row_block({rows, rows + tokens.size()}));
    }
    launch(executor_, kernels::scatter(executor_.features(), DType::f32, batch_.out.dtype()),
           routed.buffer(), buffer_of(slot_rows_),
           Buffer(slot_weights_.data, DType::f32, {{tokens.size() * slots_}}), slots_,
           out_.rows(tokens).column_block(band).buffer());
  }

  const Executor& executor_;
  const LayerOperands& layer_;
  const Batch& batch_;
  int64_t top_k_;
  int64_t slots_;
  LayerChoices choices_;
  int64_t tokens_;
  int64_t band_;
  MatmulEngine engine_;
  Matrix hidden_;
  Matrix joined_;
  Matrix routed_;
  Matrix slot_weights_;
  std::span<int32_t> slot_rows_;
  SortedAssignments sorted_;
  DenseOutput out_;
  LayerAdapters adapters_;
};

}  // namespace

void forward(Call& call, const LayerOperands& layer, const Batch& batch, const Adapters& adapters) {
  check_expert_ids(call.check(), batch.expert_ids, layer.spec.experts);
  const bool saves = batch.pre_activations && element_count(batch.pre_activations->shape()) > 0;
  if (saves || element_count(batch.x.shape()) > 0) Chunks(call, layer, batch, adapters).run();
}

}  // namespace halmoe::internal::cpu
