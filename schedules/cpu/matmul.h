// Register tiles for one piece of the grouped matmul. matmul_tasks.h cuts the pieces.
#pragma once

#include "generators/algorithms/matmul.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Vectors run along columns. Each sum takes the depth in order whatever the tile's height, which
/// is what keeps a token's bits independent of its batch.
inline void matmul_packed(algorithms::Matmul& s, const Registers& registers, DType type,
                          const ImageParam& panels) {
  const int lanes = registers.lanes(type);
  const Expr height = s.out.output_buffer().dim(1).extent();
  const Var block("block");
  const Var lane("lane");
  const Var whole("whole");
  for (int rows = 1; rows <= registers.tile_rows(); ++rows) {
    // A short tile takes more panels at once, to keep enough independent sums in flight.
    int columns = registers.panel_width(type);
    while (2 * columns <= kColumnGranule && 2 * columns / lanes * rows <= registers.sums()) {
      columns *= 2;
    }
    s.out.specialize(height == rows)
        .split(s.column, block, s.column, columns, TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, block, whole, s.tile)
        .vectorize(s.column, lanes)
        .unroll(s.column)
        .unroll(s.row);
  }
  s.out.specialize_fail("a tile has more rows than the registers hold");
  s.out.split(s.column, block, s.column, lanes);
  s.sum.compute_at(s.out, block).store_in(MemoryType::Register);
  s.sum.vectorize(s.column, lanes).unroll(s.column).unroll(s.row);
  s.sum.update()
      .split(s.column, s.column, lane, lanes)
      .reorder(lane, s.column, s.row, s.depth)
      .vectorize(lane)
      .unroll(s.column)
      .unroll(s.row);
  (void)panels;
}

/// For few rows on weights whose depth is contiguous: vectors run along the depth, with one
/// horizontal sum at the end.
inline void matmul_dot(algorithms::Matmul& s, const Registers& registers, DType type,
                       const ImageParam& weights) {
  const int lanes = registers.lanes(type);
  const Expr height = s.out.output_buffer().dim(1).extent();
  const Var block("block");
  const Var lane("lane");
  const Var whole("whole");
  const RVar step("step");
  const RVar within("within");
  for (int rows = 1; rows <= kInPlaceRows; ++rows) {
    const int columns = 4 * rows <= registers.sums() ? 4 : 2;
    s.out.specialize(height == rows)
        .split(s.column, block, s.column, columns, TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, block, whole, s.tile)
        .unroll(s.column)
        .unroll(s.row);
  }
  s.out.specialize_fail("too many rows to read weights in place");
  s.out.split(s.column, block, s.column, 1);
  Func partial = s.sum.update().split(s.depth, step, within, lanes).rfactor(within, lane);
  partial.compute_at(s.out, block)
      .store_in(MemoryType::Register)
      .reorder_storage(lane, s.column, s.row, s.tile);
  partial.vectorize(lane).unroll(s.column).unroll(s.row);
  partial.update()
      .reorder(lane, s.row, s.column, step)
      .vectorize(lane)
      .unroll(s.column)
      .unroll(s.row);
  s.sum.compute_at(s.out, block).unroll(s.column).unroll(s.row);
  s.sum.update().atomic().vectorize(within).unroll(s.column).unroll(s.row);
  (void)weights;
}

/// For few rows on weights whose columns are contiguous: the sums stay in L1 while a few rows of
/// weights at a time stream past from end to end.
inline void matmul_axpy(algorithms::Matmul& s, const Registers& registers, DType type,
                        const ImageParam& weights) {
  constexpr int kStreams = 8;
  constexpr int kColumns = kColumnTileCap / kInPlaceRows;
  const int lanes = registers.lanes(type);
  const Expr height = s.out.output_buffer().dim(1).extent();
  const Var block("block");
  const Var lane("lane");
  const Var strip("strip");
  const Var whole("whole");
  const Var band("band");
  const RVar step("step");
  const RVar within("within");
  for (int rows = 1; rows <= kInPlaceRows; ++rows) {
    s.out.specialize(height == rows)
        .split(s.column, block, s.column, kColumns, TailStrategy::GuardWithIf)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, block, whole, s.tile)
        .vectorize(s.column, lanes, TailStrategy::RoundUp)
        .never_partition_all();
  }
  s.out.specialize_fail("too many rows to read weights in place");
  s.out.split(s.column, block, s.column, 1);
  s.sum.compute_at(s.out, block)
      .store_in(MemoryType::Stack)
      .bound_storage(s.column, kColumns)
      .vectorize(s.column, lanes, TailStrategy::RoundUp);
  // The streams are a loop: unrolled, the compiler would reorder a sum differently in each copy.
  Func partial = s.sum.update().split(s.depth, step, within, kStreams).rfactor(step, band);
  s.sum.update()
      .split(s.column, strip, s.column, 2 * lanes, TailStrategy::RoundUp)
      .reorder(s.column, s.row, strip, step)
      .vectorize(s.column)
      .unroll(s.row);
  partial.compute_at(s.sum, strip).store_in(MemoryType::Register).vectorize(s.column).unroll(s.row);
  partial.update()
      .reorder(s.column, s.row, within)
      .vectorize(s.column)
      .unroll(s.row)
      .prefetch(weights, within, within, kStreams, PrefetchBoundStrategy::NonFaulting);
}

}  // namespace halmoe::schedules::cpu
