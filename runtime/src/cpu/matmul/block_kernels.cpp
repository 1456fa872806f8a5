// The paths that multiply quantised weights in vector registers, with rows in float32 or in int8.

#include "kernels/matmul_blocks.h"
#include "kernels/matmul_blocks_int8.h"
#include "kernels/matmul_stored.h"
#include "kernels/matmul_stored_int8.h"
#include "kernels/round_rows.h"
#include "kernels/scale_rows.h"
#include "runtime/src/cpu/matmul/path_kernels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// The rows as layouts/block_panels.h has them, in the notes.
struct StagedRows {
  const Matrix& x;
  const Matrix& notes;
  DType dtype;
  int64_t values;  ///< In each slice or step.
  int64_t words;

  static StagedRows in_slices(const Matrix& x, const Matrix& notes) {
    return {x, notes, DType::f32, kSliceValues, kSliceWords};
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

/// What a row's totals are multiplied by: generators/algorithms/block_matmul.h says why.
float total_factor(const Format& format) {
  return format.scales.has_offset() ? 1.0f : static_cast<float>(-format.codes.zero);
}

/// `weights` are the kernel's arguments for them, in panels of this width.
void multiply(const Executor& serial, auto kernel, const Piece& piece, const StagedRows& staged,
              int64_t width, auto... weights) {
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

Encoding stored_encoding(const Blocks& blocks) {
  return encoding_of(blocks.stored().format);
}

}  // namespace

const Packing kIntoBlockPanels{
    .bytes =
        [](const WeightView& source) {
          return BlockPanels::bytes(source.type(), source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(
              BlockPanels(features, memory, source.type(), source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<BlockPanels>().pack(serial, source.as<Blocks>());
        },
    .tile =
        [](const WeightView& source, int64_t /*rows*/) {
          return TileSize{std::max<int64_t>(source.depth(), 1), kColumnGranule};
        }};

const Packing kRaggedBlocksIntoPanels{
    .bytes =
        [](const WeightView& source) {
          return Panels::bytes(DType::f32, source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(Panels(features, memory, DType::f32, source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          source.as<Blocks>().for_each_exact_block(
              serial, [&](Range depth, Range columns, const Matrix& floats) {
                packed.as<Panels>().block(depth, columns).pack(serial, floats);
              });
        },
    .tile = kIntoBlockPanels.tile};

void scale_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.encoding || x.empty()) return;
  const Format& format = format_of(*weights.encoding);
  launch(serial, kernels::scale_rows(serial.features()), x.buffer(), factor_per_byte(format.codes),
         total_factor(format), StagedRows::in_slices(x, notes).of({0, x.rows}));
}

void round_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.encoding || x.empty()) return;
  const Format& format = format_of(*weights.encoding);
  const bool limits_pairs = has_wide_levels(format.codes) &&
                            byte_products_of(serial.features()) == ByteProducts::in_16_bits;
  launch(serial,
         kernels::round_rows(serial.features(), format.scales.group_values, int{limits_pairs}),
         x.buffer(), total_factor(format),
         StagedRows::rounded(x, notes, *weights.encoding).of({0, x.rows}));
}

void multiply_by_blocks(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  panels.with_arguments([&](auto... arguments) {
    multiply(serial, kernels::matmul_blocks(serial.features(), panels.encoding()), piece,
             StagedRows::in_slices(piece.x, piece.notes), panels.width(), arguments...);
  });
}

void multiply_by_blocks_in_int8(const Executor& serial, const Piece& piece,
                                const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  panels.with_arguments([&](auto... arguments) {
    multiply(serial, kernels::matmul_blocks_int8(serial.features(), panels.encoding()), piece,
             StagedRows::rounded(piece.x, piece.notes, panels.encoding()), panels.width(),
             arguments...);
  });
}

bool can_read_in_place(Features features, const Blocks& weights) {
  return (features & kVectorFeatures) != Features::baseline && !weights.stored().apart &&
         weights.depth() > 0 && weights.columns() % block_panel_width(registers_of(features)) == 0;
}

void multiply_by_stored_blocks(const Executor& serial, const Piece& piece,
                               const WeightView& weights) {
  const auto& blocks = weights.as<Blocks>();
  multiply(serial, kernels::matmul_stored(serial.features(), stored_encoding(blocks)), piece,
           StagedRows::in_slices(piece.x, piece.notes), 1, blocks.stored().bytes.buffer());
}

void multiply_by_stored_blocks_in_int8(const Executor& serial, const Piece& piece,
                                       const WeightView& weights) {
  const auto& blocks = weights.as<Blocks>();
  const Encoding encoding = stored_encoding(blocks);
  multiply(serial, kernels::matmul_stored_int8(serial.features(), encoding), piece,
           StagedRows::rounded(piece.x, piece.notes, encoding), 1, blocks.stored().bytes.buffer());
}

}  // namespace halmoe::internal::cpu
