// The whole grouped matmul, on weights whose depth is contiguous. The schedule holds every level:
//
//   task: a band of one group's rows x a slice of columns
//     depth block: the slice's weights stay in L2
//       tile of rows: they are staged as float32, in L1
//         tile of columns: a vector of partial sums for each row and column, in registers
#pragma once

#include "generators/algorithms/grouped_dots.h"
#include "schedules/cpu/bands.h"

namespace halmoe::schedules::cpu {

/// Each vector of weights is widened once for this many rows, whose depth block still fits L1.
inline constexpr int kDotRows = 6;

/// Each column of a tile is a stream from memory, and a short tile has registers for more of them.
constexpr int dot_columns(const Registers& registers, int height) {
  return registers.sums() / kDotRows * (height == kDotRows ? 1 : 2);
}

inline algorithms::DotShape dot_shape(const Registers& registers,
                                      const algorithms::GroupedSizes& sizes) {
  constexpr int kDepthBlock = 1024;
  const int lanes = registers.lanes(DType::f32);
  // Short groups wait for memory alone, so they read longer streams.
  const Expr most_steps = select(has_short_groups(sizes), 4 * kDepthBlock, kDepthBlock) / lanes;
  const Expr steps = max(sizes.depth / lanes, 1);
  const Expr blocks = (steps - 1) / most_steps + 1;
  return {sizes,    lanes,      (steps - 1) / blocks + 1,
          kDotRows, kShortRows, band_tiles(sizes, kDotRows)};
}

inline void grouped_dots(algorithms::GroupedDots& s, const Registers& registers) {
  const int lanes = s.shape.lanes;
  // A wide slice spreads the cost of staging the rows. Cores with wider vectors have larger caches.
  const int slice_columns = 16 * lanes;

  band_tables(s.bands);
  const Var column = s.out.args().front();
  const Var slice("slice");
  const RVar task("task");
  // No two bands have a row in common, which Halide cannot prove.
  s.out.update(s.update)
      .allow_race_conditions()
      .split(column, slice, column, slice_columns, TailStrategy::GuardWithIf)
      .reorder(column, s.kept.x, s.kept.y, slice, s.kept.z)
      .fuse(slice, s.kept.z, task)
      .parallel(task)
      .vectorize(column, lanes, TailStrategy::GuardWithIf);

  s.sum.compute_at(s.out, task).bound_extent(s.column, slice_columns).vectorize(s.column, lanes);
  s.sum.update().reorder(s.column, s.row, s.tile, s.rest);

  for (algorithms::DotTiles& t : s.heights) {
    const int width = dot_columns(registers, t.height);
    // Each height's stages are computed in its own loops, which must therefore differ in name.
    const Var tile("tile_of_" + std::to_string(t.height));
    const Var strip("strip_of_" + std::to_string(t.height));
    // With the columns in one vector, the lanes are folded as a tree, and not one by one.
    s.sum.update(t.update)
        .rename(s.tile, tile)
        .split(s.column, strip, s.column, width, TailStrategy::RoundUp)
        .reorder(t.folded.x, s.column, t.folded.y, strip, tile, t.folded.z)
        .atomic()
        .vectorize(t.folded.x)
        .vectorize(s.column)
        .unroll(t.folded.y);
    t.rows.compute_at(s.sum, tile)
        .store_in(MemoryType::Stack)
        .reorder(s.lane, s.step, s.row)
        .vectorize(s.lane);
    t.lanes.compute_at(s.sum, strip)
        .store_in(MemoryType::Register)
        .vectorize(s.lane)
        .unroll(s.column)
        .unroll(s.row);
    t.lanes.update()
        .reorder(s.lane, s.column, s.row, t.step)
        .vectorize(s.lane)
        .unroll(s.column)
        .unroll(s.row);
  }
}

}  // namespace halmoe::schedules::cpu
