// Runs inside one matmul task, on a block of at least kTransposeTile each way.
#pragma once

#include "generators/algorithms/transpose.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// A tile is loaded as vectors, shuffled in registers, and stored as vectors. Tiles go along the
/// source's rows, which come from further away than the result's.
inline void transpose(algorithms::Transpose& s) {
  const Var across("across");
  const Var down("down");
  s.out
      .tile(s.column, s.row, across, down, s.column, s.row, kTransposeTile, kTransposeTile,
            TailStrategy::ShiftInwards)
      .reorder(s.column, s.row, down, across)
      .vectorize(s.column)
      .unroll(s.row);
  s.widened.compute_at(s.out, down).vectorize(s.row).unroll(s.column);
  s.swapped.compute_at(s.out, down).vectorize(s.column).unroll(s.row);
}

}  // namespace halmoe::schedules::cpu
