// The products of low-rank adapters. Each runs inside one task, on one tile of rows.
#pragma once

#include "generators/algorithms/narrow_rows.h"
#include "schedules/cpu/units/register_tiles.h"

namespace halmoe::schedules::cpu {

/// Too few columns come out to fill vectors, so those run along the depth, with one horizontal sum
/// at the end. The sums take half of the registers.
inline void narrow_rows(algorithms::NarrowRows& s, const Registers& registers) {
  const int ranks = registers.count / 2 / kInPlaceRows;
  const Var block("block");
  const Var whole("whole");
  const Var lane("lane");
  const RVar step("step");
  const RVar within("within");
  for (int rows = 1; rows <= kInPlaceRows; ++rows) {
    s.out.specialize(s.out.output_buffer().dim(1).extent() == rows)
        .tile(s.rank, s.row, block, whole, s.rank, s.row, ranks, rows, TailStrategy::RoundUp)
        .unroll(s.rank)
        .unroll(s.row);
  }
  s.out.specialize_fail("a tile has more rows than the registers hold");
  s.out.split(s.rank, block, s.rank, ranks);
  Func partial = s.sum.update(0)
                     .split(s.depth, step, within, registers.lanes(DType::f32))
                     .rfactor(within, lane);
  partial.compute_at(s.out, block)
      .store_in(MemoryType::Register)
      .reorder_storage(lane, s.rank, s.row);
  partial.vectorize(lane).unroll(s.rank).unroll(s.row);
  partial.update().reorder(lane, s.row, s.rank, step).vectorize(lane).unroll(s.rank).unroll(s.row);
  s.sum.compute_at(s.out, block).unroll(s.rank).unroll(s.row);
  s.sum.update(0).atomic().vectorize(within).unroll(s.rank).unroll(s.row);
  s.sum.update(1).reorder(s.rank, s.row, s.sum.rvars(1).front());
}

/// The depth is too short to repay packing, so register tiles read the factor where it is.
inline void add_low_rank(algorithms::Matmul& s, const Registers& registers) {
  register_tiles(s, registers, DType::f32);
  s.sum.update()
      .reorder(s.column, s.row, s.depth)
      .vectorize(s.column, registers.lanes(DType::f32))
      .unroll(s.column)
      .unroll(s.row);
}

}  // namespace halmoe::schedules::cpu
