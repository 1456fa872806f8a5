// The paths on quantised weights, with rows in float32 or in int8.

#include "kernels/matmul_blocks.h"
#include "kernels/matmul_blocks_int8.h"
#include "kernels/round_rows.h"
#include "kernels/scale_rows.h"
#include "runtime/src/cpu/matmul/path_kernels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// Four int8 codes make a word.
Matrix codes_of(const Matrix& notes, int64_t depth) {
  Matrix codes = notes.column_block({kFirstCodeNote, kFirstCodeNote + depth / 4});
  codes.dtype = DType::u32;
  return codes;
}

/// Staged rows, cut into the groups that share a scale.
struct RowGroups {
  QuantFormat format;
  const Matrix& x;

  [[nodiscard]] int64_t values() const { return layout_of(format).group_values; }
  [[nodiscard]] int64_t count() const { return x.columns / values(); }

  /// The first `kinds` of each group's notes.
  [[nodiscard]] Buffer<3> totals(const Matrix& notes, int64_t kinds) const {
    return {notes.data, DType::f32, {{kinds}, {count(), kGroupNotes}, {x.rows, kRowNotes}}};
  }
  [[nodiscard]] Buffer<3> of(const Matrix& rows, DType dtype) const {
    const int64_t row_stride = rows.row_stride * size_of(rows.dtype) / size_of(dtype);
    return {rows.data, dtype, {{values()}, {count(), values()}, {x.rows, row_stride}}};
  }
};

/// The kernel reads `rows` in place of the piece's own.
void multiply(const Executor& serial, auto kernel, int tile_rows, const Piece& piece,
              const Matrix& rows, const BlockPanels& weights) {
  const int64_t groups = RowGroups{weights.format(), piece.x}.count();
  for_each_tile(piece, tile_rows, weights.type().bytes, [&](Range columns, Tiles tiles) {
    const BlockPanels panels = weights.block({0, weights.depth()}, columns);
    const Buffer totals(piece.notes.row(tiles.first_row).data, DType::f32,
                        {{kGroupNotes},
                         {groups, kGroupNotes},
                         {tiles.height, kRowNotes},
                         {tiles.count, tiles.height * kRowNotes}});
    Piece part = piece.column_block(columns);
    part.x = rows;
    launch_tiles(serial, kernel, part, kColumnGranule, tiles, totals, panels.words(),
                 panels.headers());
  });
}

}  // namespace

const Packing kIntoBlockPanels{
    .bytes =
        [](const WeightView& source) {
          return BlockPanels::bytes(source.as<Blocks>().format, source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(BlockPanels(features, memory, source.as<Blocks>().format,
                                        source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<BlockPanels>().pack(serial, source.as<Blocks>());
        },
    .tile =
        [](const WeightView& source, int64_t /*rows*/) {
          return TileSize{std::max<int64_t>(source.depth(), 1), kColumnGranule};
        }};

void scale_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.format || x.empty()) return;
  const RowGroups groups{*weights.format, x};
  launch(serial, kernels::scale_rows(serial.features(), groups.format), x.buffer(),
         groups.totals(notes, layout_of(groups.format).has_minimum ? 2 : 1),
         groups.of(x, DType::f32));
}

void round_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.format || x.empty()) return;
  const RowGroups groups{*weights.format, x};
  launch(serial, kernels::round_rows(serial.features(), groups.format), x.buffer(),
         groups.totals(notes, 3), groups.of(codes_of(notes, x.columns), DType::i8));
}

void multiply_by_blocks(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  multiply(serial, kernels::matmul_blocks(serial.features(), panels.format()),
           registers_of(serial.features()).tile_rows(), piece, piece.x, panels);
}

void multiply_by_blocks_in_int8(const Executor& serial, const Piece& piece,
                                const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  multiply(serial, kernels::matmul_blocks_int8(serial.features(), panels.format()),
           registers_of(serial.features()).int8_tile_rows(), piece,
           codes_of(piece.notes, piece.x.columns), panels);
}

}  // namespace halmoe::internal::cpu
