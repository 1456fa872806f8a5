#pragma once

#include "generators/algorithms/copy.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void copy(algorithms::Copy& s, const Target& target, const OutputImageParam& source) {
  const OutputImageParam out = s.out.output_buffer();
  const int lanes = target.natural_vector_size(
      out.type().bytes() < source.type().bytes() ? out.type() : source.type());
  const Expr width = out.dim(0).extent();
  const Var task("task");
  const Var lane("lane");
  s.out
      .split(s.row, task, s.row, rows_per_task(width, source.type().bytes() + out.type().bytes()),
             TailStrategy::GuardWithIf)
      .parallel(task);
  // A source stride of 0 is a fill.
  for (const int stride : {1, 0}) {
    s.out.specialize(source.dim(0).stride() == stride && out.dim(0).stride() == 1 && width >= lanes)
        .split(s.column, s.column, lane, lanes, TailStrategy::ShiftInwards)
        .vectorize(lane);
  }
  // A strided side touches a cache line per element, so square blocks use each line up.
  const Var block_column("block_column");
  const Var block_row("block_row");
  constexpr int kBlock = 16;
  // Even with an element a load, a vector of them saves the stores and the address arithmetic.
  s.out.specialize(out.dim(0).stride() == 1 && width >= kBlock)
      .split(s.column, s.column, block_column, kBlock, TailStrategy::ShiftInwards)
      .split(s.row, s.row, block_row, kBlock, TailStrategy::GuardWithIf)
      .reorder(block_column, block_row, s.column, s.row)
      .vectorize(block_column);
  s.out.tile(s.column, s.row, block_column, block_row, kBlock, kBlock, TailStrategy::GuardWithIf);
}

}  // namespace halmoe::schedules::cpu
