// The register tiles that the units on vectors share. The wrapper's engine cuts the pieces.
#pragma once

#include "generators/algorithms/matmul.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline Expr height_of(const algorithms::Matmul& s) {
  return s.out.output_buffer().dim(1).extent();
}

/// The columns of the widest tile of whole panels. One that is wider than a full tile holds more
/// weights at once, so its sums take half of the registers at most.
constexpr int widest_tile(const Registers& registers, DType type, int rows) {
  int columns = registers.tile_width(type);
  while (2 * columns <= kColumnGranule &&
         2 * columns / registers.lanes(type) * rows <= registers.count / 2) {
    columns *= 2;
  }
  return columns;
}

/// Cuts the output into tiles of each height, and holds a tile's sums in registers. The caller
/// schedules their update.
inline void register_tiles(algorithms::Matmul& s, const Registers& registers, DType type) {
  const int lanes = registers.lanes(type);
  const Expr width = s.out.output_buffer().dim(0).extent();
  const Var block("block");
  const Var whole("whole");
  const auto tile = [&](Stage stage, int rows, int columns) {
    stage.split(s.column, block, s.column, columns, TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, block, whole, s.tile)
        .vectorize(s.column, lanes)
        .unroll(s.column)
        .unroll(s.row);
  };
  for (int rows = 1; rows <= registers.tile_rows(); ++rows) {
    Stage of_height = s.out.specialize(height_of(s) == rows);
    // A short tile takes several panels at once, to keep enough independent sums in flight.
    const int widest = widest_tile(registers, type, rows);
    if (widest > registers.panel_width(type)) {
      tile(of_height.specialize(width % widest == 0), rows, widest);
    }
    tile(of_height, rows, registers.panel_width(type));
  }
  s.out.specialize_fail("a tile has more rows than the registers hold");
  s.out.split(s.column, block, s.column, lanes);
  s.sum.compute_at(s.out, block).store_in(MemoryType::Register);
  s.sum.vectorize(s.column, lanes).unroll(s.column).unroll(s.row);
}

/// AVX-512's register tiles, whose innermost step is a pair of depths. `half` counts through it.
inline Stage in_pair_steps(algorithms::Matmul& s, const RVar& half, const Var& lane) {
  register_tiles(s, kAvx512Registers, DType::f32);
  const RVar pair("pair");
  return s.sum.update()
      .split(s.depth, pair, half, 2)
      .split(s.column, s.column, lane, kAvx512Registers.lanes(DType::f32))
      .reorder(half, lane, s.column, s.row, pair)
      .unroll(s.column)
      .unroll(s.row)
      .never_partition_all();
}

}  // namespace halmoe::schedules::cpu
