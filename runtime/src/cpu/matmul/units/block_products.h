// What the units share that multiply quantised weights in vector registers. They decode a weight
// once for all rows of a block, which then stream from L2.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

/// The rows as layouts/block_panels.h has them, in the notes.
struct StagedRows {
  const Matrix& x;
  const Matrix& notes;
  DType dtype;
  int64_t values;  ///< In each slice or step.
  int64_t words;

  static StagedRows in_slices(const Matrix& x, const Matrix& notes) {
    return {x, notes, DType::f32, kSliceValues, kSliceValues};
  }
  static StagedRows rounded(const Matrix& x, const Matrix& notes, Encoding encoding) {
    return {x, notes, DType::u32, kStepValues,
            rounded_step_words(format_of(encoding).scales.group_values)};
  }

  [[nodiscard]] Buffer<3> of(Range rows) const {
    return {notes.data + rows.begin * words * size_of(dtype),
            dtype,
            {{words}, {rows.size(), words}, {x.columns / values, x.rows * words}}};
  }
};

/// What a row's totals are multiplied by: generators/algorithms/quantized/int8_levels.h says why.
inline float total_factor(const Format& format) {
  return format.scales.has_offset() ? 1.0f : static_cast<float>(-format.codes.zero);
}

/// `weights` are the kernel's arguments for them, in panels of this width.
void multiply_blocks(const Executor& serial, auto kernel, const Piece& piece,
                     const StagedRows& staged, int64_t width, auto... weights) {
  const Range all{0, piece.x.rows};
  const Range columns{0, round_up(piece.sums.columns, width)};
  const int64_t height = even_piece(all.size(), kBlockTileRows);
  for (int64_t first = 0; first < all.end; first += height) {
    const Range rows = all.from(first, height);
    launch(serial, kernel, staged.of({first, first + round_up(rows.size(), kBandRows)}),
           piece.start.block(rows, columns).buffer(), weights...,
           piece.sums.block(rows, columns).buffer());
  }
}

inline Encoding stored_encoding(const Blocks& blocks) {
  return encoding_of(blocks.stored().format);
}

inline bool can_read_blocks(Features features, const WeightView& view, int64_t /*rows*/) {
  const auto* weights = view.if_in<Blocks>();
  return weights != nullptr && (features & kVectorFeatures) != Features::baseline &&
         !weights->stored().apart && weights->depth() > 0 &&
         weights->columns() % block_panel_width(registers_of(features)) == 0;
}

}  // namespace halmoe::internal::cpu
