// These run inside one task, on a block that the matmul then finds in cache.
#pragma once

#include "generators/algorithms/pair_panels.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Sweeps kStreams whole rows of the source side by side.
inline void pack_pairs(algorithms::PackPairs& s) {
  const Var band("band");
  s.out.bound(s.position, 0, kPairPanelWidth)
      .split(s.pair, band, s.pair, kStreams / 2, TailStrategy::RoundUp)
      .reorder(s.position, s.pair, s.panel, band)
      .vectorize(s.position, kWordSquareSide)
      .unroll(s.position)
      .unroll(s.pair);
}

/// A square stays in registers. Squares go along the source's rows, which come from further away
/// than the result's.
inline void transpose_words(algorithms::TransposeWords& s) {
  s.out
      .tile(s.column, s.row, s.across, s.down, s.column, s.row, kWordSquareSide, kWordSquareSide,
            TailStrategy::RoundUp)
      .reorder(s.column, s.row, s.down, s.across)
      .vectorize(s.column)
      .unroll(s.row);
  for (Func& square : s.squares) {
    square.compute_at(s.out, s.down)
        .store_in(MemoryType::Register)
        .vectorize(s.element, kWordSquareSide)
        .unroll(s.element);
  }
}

}  // namespace halmoe::schedules::cpu
