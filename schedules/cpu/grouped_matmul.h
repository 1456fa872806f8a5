// The whole grouped matmul, on weights whose columns are contiguous. The schedule holds every
// level:
//
//   task: a band of one group's rows x a slice of columns, whose float32 sums stay in L2
//     depth block: the band's rows are packed as float32
//       strip: its weights are packed as float32, in L1
//         tile: a few rows of the strip's sums, in registers
#pragma once

#include "generators/algorithms/grouped_matmul.h"
#include "schedules/cpu/bands.h"

namespace halmoe::schedules::cpu {

inline algorithms::GroupedShape grouped_shape(const Registers& registers, DType type,
                                              const algorithms::GroupedSizes& sizes) {
  const int tile = registers.tile_rows();
  const Expr is_short = has_short_groups(sizes);
  return {sizes, select(is_short, kShortRows, band_tiles(sizes, tile) * tile),
          select(is_short, kShortRows, tile), registers.tile_width(type)};
}

inline void grouped_matmul(algorithms::GroupedMatmul& s, const Registers& registers, DType type) {
  // Each row of a depth block is a stream from memory, and the hardware follows only so many.
  constexpr int kDepthBlock = 32;
  constexpr int kSliceColumns = 1024;
  const algorithms::GroupedShape& shape = s.shape;
  const int lanes = registers.lanes(type);
  const int width = shape.strip_columns;
  // Short groups wait for memory alone, so they read fewer and longer streams.
  const Expr is_short = has_short_groups(shape);
  const Expr depth_block = select(is_short, kDepthBlock / 2, kDepthBlock);
  const Expr slice_columns = select(is_short, 2 * kSliceColumns, kSliceColumns);

  band_tables(s.bands);
  const Var column = s.out.args().front();
  const Var slice("slice");
  const RVar task("task");
  // No two bands have a row in common, which Halide cannot prove.
  s.out.update(s.update)
      .allow_race_conditions()
      .split(column, slice, column, slice_columns, TailStrategy::GuardWithIf)
      .reorder(column, s.kept.x, slice, s.kept.y)
      .fuse(slice, s.kept.y, task)
      .parallel(task)
      .vectorize(column, lanes, TailStrategy::GuardWithIf)
      .specialize(is_short);

  algorithms::Matmul& m = s.product;
  const Var strip("strip");
  const Var tile("row_tile");
  const Var lane("lane");
  const RVar step("step");
  const RVar block("block");
  // With a constant stride, LLVM sees that a tile's rows are apart, and keeps them in registers.
  // There is room for the last strip's shift, and a vector more to spread rows over the cache.
  m.sum.compute_at(s.out, task)
      .align_bounds(m.column, width)
      .bound_storage(m.column, slice_columns + width + lanes)
      .vectorize(m.column, lanes);
  m.sum.update()
      .split(m.depth, block, step, depth_block, TailStrategy::GuardWithIf)
      .split(m.column, strip, m.column, width, TailStrategy::RoundUp)
      .split(m.column, m.column, lane, lanes)
      .split(m.row, tile, m.row, shape.tile_rows, TailStrategy::RoundUp)
      .reorder(lane, m.column, m.row, step, tile, strip, block, m.tile)
      .vectorize(lane)
      .unroll(m.column)
      .unroll(m.row);

  s.rows.compute_at(m.sum, block)
      .store_in(MemoryType::Stack)
      .bound_storage(s.depth, depth_block)
      .vectorize(s.depth, kStreams, TailStrategy::GuardWithIf);
  s.strips.compute_at(m.sum, strip)
      .store_in(MemoryType::Stack)
      .bound_storage(s.depth, depth_block)
      .bound(m.column, 0, width)
      .specialize(shape.is_wide())
      .vectorize(m.column, lanes)
      .unroll(m.column);
}

}  // namespace halmoe::schedules::cpu
