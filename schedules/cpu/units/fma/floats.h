// Multiply-adds on float weights, in panels or in place.
#pragma once

#include "schedules/cpu/prefetch.h"
#include "schedules/cpu/units/register_tiles.h"

namespace halmoe::schedules::cpu {

/// Vectors run along columns. Each sum takes the depth in one order whatever the tile's shape,
/// which is what keeps a token's bits independent of its batch.
inline void matmul_packed(algorithms::Matmul& s, const Registers& registers, DType type,
                          const Prefetcher& prefetch, const ImageParam& weights,
                          const Upcoming& upcoming) {
  const int lanes = registers.lanes(type);
  const Var lane("lane");
  register_tiles(s, registers, type);
  for (int update = 0; update < s.sum.num_update_definitions(); ++update) {
    std::vector<VarOrRVar> order{lane, s.column, s.row};
    for (const RVar& depth : s.sum.rvars(update)) order.emplace_back(depth);
    s.sum.update(update)
        .split(s.column, s.column, lane, lanes)
        .reorder(order)
        .vectorize(lane)
        .unroll(s.column)
        .unroll(s.row)
        .never_partition_all();
  }
  // As a loop, the two halves would cost a quarter of the speed in branches.
  if (s.depth.dimensions() == 2) s.sum.update().unroll(s.depth.x);
  prefetch.meanwhile(upcoming);
  prefetch.ahead(weights, kLongStreamLead);
  // In a step of two halves, short tiles update no more sums than there are registers.
  prefetch.ahead_under_few_rows(weights, kLongStreamLead, registers.count);
}

/// For few rows on weights whose depth is contiguous: vectors run along the depth, with one
/// horizontal sum at the end. The kStreams tiles are runs of columns, read side by side.
inline void matmul_dot(algorithms::Matmul& s, const Registers& registers, DType type) {
  const Var block("block");
  const Var lane("lane");
  const Var whole("whole");
  const RVar step("step");
  const RVar within("within");
  for (int rows = 1; rows <= kInPlaceRows; ++rows) {
    int streams = kStreams;
    while (streams * rows > registers.sums()) streams /= 2;
    s.out.specialize(height_of(s) == rows)
        .split(s.tile, block, s.tile, streams, TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.tile, s.row, s.column, block, whole)
        .unroll(s.tile)
        .unroll(s.row);
  }
  s.out.specialize_fail("too many rows to read weights in place");
  Func partial =
      s.sum.update().split(s.depth, step, within, registers.lanes(type)).rfactor(within, lane);
  partial.compute_at(s.out, s.column)
      .store_in(MemoryType::Register)
      .reorder_storage(lane, s.column, s.row, s.tile);
  partial.vectorize(lane).unroll(s.tile).unroll(s.row);
  partial.update()
      .reorder(lane, s.row, s.tile, step, s.column)
      .vectorize(lane)
      .unroll(s.tile)
      .unroll(s.row);
  s.sum.compute_at(s.out, s.column).unroll(s.tile).unroll(s.row);
  s.sum.update().atomic().vectorize(within).unroll(s.tile).unroll(s.row);
}

/// For few rows on weights whose columns are contiguous: the sums stay in L1 while kStreams runs of
/// the depth stream past side by side.
inline void matmul_axpy(algorithms::Matmul& s, const Registers& registers, DType type) {
  const int lanes = registers.lanes(type);
  const int columns = kInPlaceSumRowBytes / s.out.type().bytes();
  const Var block("block");
  const Var strip("strip");
  const Var whole("whole");
  const Var level("level");
  const RVar stream("stream");
  const RVar step("step");
  for (int rows = 1; rows <= kInPlaceRows; ++rows) {
    s.out.specialize(height_of(s) == rows)
        .split(s.column, block, s.column, columns, TailStrategy::GuardWithIf)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, block, whole, s.tile)
        .vectorize(s.column, lanes, TailStrategy::RoundUp)
        .never_partition_all();
  }
  s.out.specialize_fail("too many rows to read weights in place");
  s.out.split(s.column, block, s.column, 1);
  s.sum.compute_at(s.out, block)
      .store_in(MemoryType::Stack)
      .bound_storage(s.column, columns)
      .bound_storage(s.row, kInPlaceRows)
      .vectorize(s.column, lanes, TailStrategy::RoundUp);
  // The streams are a loop: unrolled, the compiler would reorder a sum differently in each copy.
  Func partial = s.sum.update()
                     .split(s.depth, stream, step, max(s.depth.x.extent() / kStreams, 1))
                     .rfactor(step, level);
  s.sum.update()
      .split(s.column, strip, s.column, 2 * lanes, TailStrategy::RoundUp)
      .reorder(s.column, s.row, strip, step)
      .vectorize(s.column)
      .unroll(s.row);
  partial.compute_at(s.sum, strip).store_in(MemoryType::Register).vectorize(s.column).unroll(s.row);
  partial.update()
      .reorder(s.column, s.row, stream)
      .vectorize(s.column)
      .unroll(s.row)
      .never_partition_all();
}

}  // namespace halmoe::schedules::cpu
