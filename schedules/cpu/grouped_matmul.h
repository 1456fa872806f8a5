// The linkable matmuls. They have no wrapper, so these schedules hold every level:
//
//   task: a band of one group's rows x a slice of columns, whose float32 sums stay in L2
//     depth block: the band's rows are packed as float32
//       strip: its weights are packed as float32, in L1
//         tile: a few rows of the strip's sums, in registers
#pragma once

#include "generators/algorithms/grouped_matmul.h"
#include "schedules/cpu/prefetch.h"

namespace halmoe::schedules::cpu {

inline constexpr int kShortBandRows = 2;

/// Whether groups are so short that memory is the bound, and a full register tile mostly padding.
inline Expr has_short_groups(const Expr& rows, const Expr& groups) {
  return (rows - 1) / groups < kShortBandRows;
}

inline algorithms::GroupedShape grouped_shape(const Registers& registers, DType type,
                                              algorithms::GroupedShape sizes) {
  constexpr int kMostTiles = 32;
  const int tile = registers.tile_rows();
  const Expr is_short = has_short_groups(sizes.rows, sizes.groups);
  // Twice the mean, so that most groups are one band, and pack their weights once.
  const Expr tiles = min(sizes.rows / sizes.groups / tile + 1, kMostTiles / 2) * 2;
  sizes.tile_rows = select(is_short, kShortBandRows, tile);
  sizes.band_rows = select(is_short, kShortBandRows, tiles * tile);
  sizes.strip_columns = registers.tile_width(type);
  return sizes;
}

inline void grouped_matmul(algorithms::GroupedMatmul& s, const Registers& registers, DType type,
                           const ImageParam& weights, const Prefetcher& prefetch) {
  // Each row of a depth block is a stream from memory, and the hardware follows only so many.
  constexpr int kDepthBlock = 32;
  constexpr int kSliceColumns = 1024;
  const algorithms::GroupedShape& shape = s.shape;
  const int lanes = registers.lanes(type);
  const int width = shape.strip_columns;
  // Short groups wait for memory alone, so they read fewer and longer streams.
  const Expr is_short = has_short_groups(shape.rows, shape.groups);
  const Expr depth_block = select(is_short, kDepthBlock / 2, kDepthBlock);
  const Expr slice_columns = select(is_short, 2 * kSliceColumns, kSliceColumns);

  for (Func table : {s.bands_until, s.group_of_band, s.first_row, s.rows_of_band})
    table.compute_root();

  const Var column = s.out.args().front();
  s.out.vectorize(column, lanes, TailStrategy::GuardWithIf)
      .parallel(s.out.args().back(), rows_per_task(shape.columns, 2), TailStrategy::GuardWithIf);

  const Var slice("slice");
  const RVar task("task");
  // No two bands have a row in common, which Halide cannot prove.
  s.out.update()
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
  prefetch.ahead(weights, kShortStreamLead);
  prefetch.ahead_under_few_rows(weights, kShortStreamLead, registers.count);
}

/// A task takes a few register tiles' worth of a group's result, from end to end of its rows.
inline void grouped_wgrad(algorithms::GroupedWgrad& s, const Registers& registers, DType type) {
  constexpr int kTilesPerTask = 8;
  const int lanes = registers.lanes(type);
  const int width = registers.tile_width(type);
  const int height = registers.tile_rows();
  algorithms::Matmul& m = s.product;
  const Var strip("strip");
  const Var band("band");
  const Var task("task");
  const Var lane("lane");
  const OutputImageParam out = s.out.output_buffer();
  if (type != DType::f32) {
    const std::vector<Var> axes = s.x.args();
    s.x.compute_root().vectorize(axes[0], lanes, TailStrategy::GuardWithIf);
    s.x.parallel(axes[1], rows_per_task(out.dim(1).extent(), 4), TailStrategy::GuardWithIf);
  }
  const auto by_tiles = [&](Stage stage, int columns, int rows) {
    stage
        .tile(m.column, m.row, strip, band, m.column, m.row, columns, rows,
              TailStrategy::ShiftInwards)
        .split(band, task, band, kTilesPerTask, TailStrategy::GuardWithIf)
        .reorder(m.column, m.row, band, strip, task)
        .fuse(task, m.tile, task)
        .parallel(task)
        .vectorize(m.column, std::min(columns, lanes))
        .unroll(m.column)
        .unroll(m.row);
  };
  by_tiles(s.out.specialize(out.dim(0).extent() >= width && out.dim(1).extent() >= height), width,
           height);
  by_tiles(s.out, 1, 1);
  m.sum.compute_at(s.out, band).store_in(MemoryType::Register);
  m.sum.vectorize(m.column).unroll(m.row);
  m.sum.update().reorder(m.column, m.row, m.depth).vectorize(m.column).unroll(m.row);
}

}  // namespace halmoe::schedules::cpu
