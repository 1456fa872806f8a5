#include "runtime/src/cpu/matmul/engine/transposed.h"

#include <numeric>

namespace halmoe::internal::cpu {
namespace {

/// A tile of the transpose. Its columns are whole blocks of the weights, and it shares the tile
/// budget with its packed copy.
TileSize tile_of(const WeightType& weights) {
  const int64_t columns = std::lcm<int64_t>(2 * kColumnGranule, weights.block_depth);
  const int64_t depth = kTileBudget / (2 * columns * size_of(DType::f32));
  return {std::max<int64_t>(depth / kColumnGranule, 1) * kColumnGranule, columns};
}

/// The part of `range` that starts at `first` and stays within one tile of this size.
Range within_tile(Range range, int64_t first, int64_t tile) {
  return range.from(first, tile - first % tile);
}

/// The least range of whole granules that holds `range`, cut off at `end`.
Range enclosing(Range range, int64_t granule, int64_t end) {
  return {range.begin / granule * granule, std::min(round_up(range.end, granule), end)};
}

Range relative_to(Range range, Range outer) {
  return {range.begin - outer.begin, range.end - outer.begin};
}

/// The block `depth` x `columns` of the transpose, as float32 in `memory`.
Matrix widen_transposed(const Executor& serial, const WeightView& weights, Range depth,
                        Range columns, std::byte* memory) {
  const int64_t depth_granule = std::lcm<int64_t>(kPaddedDepthGranule, weights.type().block_depth);
  const Range stored_depth = enclosing(columns, depth_granule, weights.depth());
  const Range stored_columns = enclosing(depth, kColumnGranule, weights.columns());
  const Matrix floats = Matrix::dense(memory, DType::f32, stored_depth.size(),
                                      round_up(stored_columns.size(), kColumnGranule))
                            .column_block({0, stored_columns.size()});
  weights.block(stored_depth, stored_columns).widen(serial, floats);
  return floats.transposed().block(relative_to(depth, stored_columns),
                                   relative_to(columns, stored_depth));
}

}  // namespace

int64_t transposing_bytes(const WeightType& weights) {
  const TileSize tile = tile_of(weights);
  return 2 * tile.depth * tile.columns * size_of(DType::f32);
}

void multiply_by_transpose(const Executor& serial, const MatmulPath& path, const Piece& piece,
                           const WeightView& weights, Range depth, Range columns,
                           std::byte* memory) {
  if (depth.size() == 0)
    return copy(serial, piece.start.column_block({0, columns.size()}), piece.sums);
  const TileSize tile = tile_of(weights.type());
  std::byte* panels = memory + transposing_bytes(weights.type()) / 2;
  for (Range levels{0, depth.begin}; levels.end < depth.end;) {
    levels = within_tile(depth, levels.end, tile.depth);
    const Piece band{piece.x.column_block(relative_to(levels, depth)),
                     levels.begin == depth.begin ? piece.start : piece.sums, piece.sums,
                     piece.notes};
    for (Range strip{0, columns.begin}; strip.end < columns.end;) {
      strip = within_tile(columns, strip.end, tile.columns);
      const WeightView floats = widen_transposed(serial, weights, levels, strip, memory);
      const WeightView packed = path.packing->view(serial.features(), floats, panels);
      path.packing->fill(serial, floats, packed);
      path.multiply(serial, band.column_block(relative_to(strip, columns)), packed);
    }
  }
}

}  // namespace halmoe::internal::cpu
