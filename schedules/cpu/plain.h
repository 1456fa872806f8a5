// What the public kernels schedule for themselves, having no wrapper to check or to split work.
#pragma once

#include "generators/algorithms/grouped_matmul.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// A bad index then stops the call before any output is written.
inline void check_first(Func checked) {
  checked.compute_root();
}

/// A tile's sums fill the registers, and cores take runs of tiles.
inline void grouped_matmul(algorithms::GroupedMatmul& s, const Registers& registers, DType type) {
  constexpr int kTilesPerTask = 32;
  const int lanes = registers.lanes(type);
  const RVar task("task");
  const RVar tile("tile");
  const Var lane("lane");

  s.bands_until.compute_root();
  s.group_of_band.compute_root();
  s.first_row.compute_root();
  if (type != DType::f32) {
    s.widened_x.compute_root().vectorize(s.widened_x.args()[0], lanes, TailStrategy::GuardWithIf);
  }

  s.out.vectorize(s.column, lanes, TailStrategy::GuardWithIf);
  // Tiles meet only where the last strip shifts inwards, and there they store the same bits.
  s.out.update()
      .allow_race_conditions()
      .split(s.element.z, task, tile, kTilesPerTask, TailStrategy::GuardWithIf)
      .parallel(task)
      .specialize(s.is_wide)
      .vectorize(s.element.x);
  s.source_row.compute_at(s.out, tile).store_in(MemoryType::Register).unroll(s.row);

  algorithms::Matmul& product = s.product;
  product.sum.compute_at(s.out, tile)
      .bound_extent(product.column, registers.tile_width(type))
      .bound_extent(product.row, registers.tile_rows())
      .vectorize(product.column, lanes)
      .unroll(product.column)
      .unroll(product.row);
  product.sum.update()
      .split(product.column, product.column, lane, lanes)
      .reorder(lane, product.column, product.row, product.depth)
      .vectorize(lane)
      .unroll(product.column)
      .unroll(product.row)
      .specialize(s.is_wide);
}

}  // namespace halmoe::schedules::cpu
