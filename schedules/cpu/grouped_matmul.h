// The linkable matmuls. They have no wrapper, so these schedules hold every level:
//
//   task: a run of bands x a slice of columns, whose float32 sums stay in L2
//     depth block: the slice's weights come from memory for a group's first band, and then from L2
//       band: its rows are packed as float32, in L1
//         strip: a register tile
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
  sizes.band_rows =
      select(has_short_groups(sizes.rows, sizes.groups), kShortBandRows, registers.tile_rows());
  sizes.strip_columns = registers.tile_width(type);
  return sizes;
}

inline int knob(const char* name, int otherwise) { const char* v = getenv(name); return v ? atoi(v) : otherwise; }

inline void grouped_matmul(algorithms::GroupedMatmul& s, const Registers& registers, DType type,
                           const ImageParam& weights, const Prefetcher& prefetch) {
  const int kDepthBlock = knob("DB", 64);
  const algorithms::GroupedShape& shape = s.shape;
  const int lanes = registers.lanes(type);
  const int width = shape.strip_columns;
  // Short groups read whole rows of their weights, a few side by side.
  const Expr is_short = has_short_groups(shape.rows, shape.groups);
  const Expr task_bands = select(is_short, 1, knob("TB", 24));
  const Expr task_strips = select(is_short, knob("SS", 2048) / width, knob("TS", 512) / width);
  const Expr depth_block = select(is_short, knob("SD", kStreams), kDepthBlock);

  for (Func table : {s.bands_until, s.group_of_band, s.first_row, s.rows_of_band}) table.compute_root();

  const std::vector<Var> axes = s.out.args();
  s.out.vectorize(axes[0], lanes, TailStrategy::GuardWithIf);
  s.out.parallel(axes.back(), rows_per_task(shape.columns, 2), TailStrategy::GuardWithIf);

  const RVar within("within");
  const RVar strip("strip");
  const RVar slice("slice");
  const RVar band("band");
  const RVar run("run");
  const RVar task("task");
  // Tasks meet only where the last strip shifts inwards, and there they store the same bits.
  s.out.update()
      .allow_race_conditions()
      .split(s.element.x, strip, within, width)
      .split(strip, slice, strip, task_strips, TailStrategy::GuardWithIf)
      .split(s.element.z, run, band, task_bands, TailStrategy::GuardWithIf)
      .reorder(within, strip, s.element.y, band, slice, run)
      .fuse(slice, run, task)
      .parallel(task)
      .specialize(shape.is_wide())
      .vectorize(within, lanes);

  algorithms::Matmul& m = s.product;
  const Var block("block");
  const Var tile_column("tile_column");
  const Var whole("whole");
  const Var lane("lane");
  const RVar step("step");
  const RVar blocks("blocks");
  m.sum.compute_at(s.out, task).align_bounds(m.column, width).vectorize(m.column, lanes);
  Func partial = m.sum.update()
                     .split(m.depth, blocks, step, depth_block, TailStrategy::GuardWithIf)
                     .rfactor(blocks, block);
  const auto by_tiles = [&](Stage stage, int rows) {
    stage.split(m.column, tile_column, m.column, width, TailStrategy::RoundUp)
        .split(m.row, whole, m.row, rows, TailStrategy::RoundUp)
        .reorder(m.column, m.row, tile_column, whole, m.tile, blocks)
        .vectorize(m.column, lanes)
        .unroll(m.column)
        .unroll(m.row);
  };
  by_tiles(m.sum.update().specialize(is_short), kShortBandRows);
  by_tiles(m.sum.update(), registers.tile_rows());

  const Var depth = s.rows.args()[0];
  s.rows.compute_at(m.sum, whole)
      .store_in(MemoryType::Stack)
      .bound_storage(depth, kDepthBlock)
      .vectorize(depth, kStreams, TailStrategy::GuardWithIf);
  partial.compute_at(m.sum, tile_column).store_in(MemoryType::Register);
  partial.vectorize(m.column, lanes).unroll(m.column).unroll(m.row);
  partial.update()
      .split(m.column, m.column, lane, lanes)
      .reorder(lane, m.column, m.row, step)
      .vectorize(lane)
      .unroll(m.column)
      .unroll(m.row)
      .specialize(shape.is_wide());
  if (knob("PF", 1)) {
  prefetch.ahead(weights, knob("PF", 256));
  prefetch.ahead_under_few_rows(weights, knob("PF", 256), knob("PU", registers.count));
  }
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
    stage.tile(m.column, m.row, strip, band, m.column, m.row, columns, rows, TailStrategy::ShiftInwards)
        .split(band, task, band, kTilesPerTask, TailStrategy::GuardWithIf)
        .reorder(m.column, m.row, band, strip, task)
        .fuse(task, m.tile, task)
        .parallel(task)
        .vectorize(m.column, std::min(columns, lanes))
        .unroll(m.column)
        .unroll(m.row);
  };
  by_tiles(s.out.specialize(out.dim(0).extent() >= width && out.dim(1).extent() >= height), width, height);
  by_tiles(s.out, 1, 1);
  m.sum.compute_at(s.out, band).store_in(MemoryType::Register);
  m.sum.vectorize(m.column).unroll(m.row);
  m.sum.update().reorder(m.column, m.row, m.depth).vectorize(m.column).unroll(m.row);
}

}  // namespace halmoe::schedules::cpu
