// The whole gradient of a grouped matmul's weights. The schedule holds every level:
//
//   task: one group x a slab of x's columns, which is widened once, into L2
//     strip of grad's columns: it is widened into L1
//       tile: a few rows of the strip's sums, in registers from end to end of the group
#pragma once

#include "generators/algorithms/grouped_wgrad.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void grouped_wgrad(algorithms::GroupedWgrad& s, const Registers& registers, DType type) {
  constexpr int kSlabTiles = 16;
  const int lanes = registers.lanes(type);
  const int width = registers.tile_width(type);
  const int height = registers.tile_rows();
  algorithms::Matmul& m = s.product;
  const Var strip("strip");
  const Var band("band");
  const Var task("task");
  const OutputImageParam out = s.out.output_buffer();
  // Short groups wait for their writes alone, and each row of a slab is a stream of those.
  const Expr mean_rows = m.depth.x.extent() / out.dim(2).extent();
  const Expr slab_tiles = select(mean_rows < 16, kSlabTiles / 2, kSlabTiles);
  const Expr is_large = out.dim(0).extent() >= width && out.dim(1).extent() >= height;
  const auto by_tiles = [&](Stage stage, int columns, int rows) {
    stage
        .tile(m.column, m.row, strip, band, m.column, m.row, columns, rows,
              TailStrategy::ShiftInwards)
        .split(band, task, band, slab_tiles, TailStrategy::GuardWithIf)
        .reorder(m.column, m.row, band, strip, task)
        .fuse(task, m.tile, task)
        .parallel(task)
        .vectorize(m.column, std::min(columns, lanes))
        .unroll(m.column)
        .unroll(m.row);
  };
  by_tiles(s.out.specialize(is_large), width, height);
  by_tiles(s.out, 1, 1);
  s.x.compute_at(s.out, task)
      .bound_storage(s.column, slab_tiles * height)
      .vectorize(s.column, lanes, TailStrategy::GuardWithIf);
  s.grad.compute_at(s.out, strip).hoist_storage(s.out, task).vectorize(s.column);
  m.sum.compute_at(s.out, band).store_in(MemoryType::Register);
  m.sum.vectorize(m.column).unroll(m.row);
  m.sum.update().reorder(m.column, m.row, m.depth).vectorize(m.column).unroll(m.row);
}

}  // namespace halmoe::schedules::cpu
