// Runs may overlap, so one core takes a list in order, with vectors along each run. The wrapper
// gives each core a part of the destination, and a list of its own.
#pragma once

#include "generators/algorithms/xla.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void runs_in_order(algorithms::MoveRuns& s) {
  s.out.update().reorder(s.column, s.run);
}

inline void move_runs(algorithms::MoveRuns& s, const Target& target, const ImageParam& source) {
  const OutputImageParam out = s.out.output_buffer();
  const Expr length = out.dim(0).extent();
  const int lanes = std::min(target.natural_vector_size(source.type()), 16);
  const Expr is_dense = source.dim(0).stride() == 1 && out.dim(0).stride() == 1;
  runs_in_order(s);
  // With no inner loop, many scalars' cache misses are in flight at once.
  s.out.update().specialize(length == 1);
  s.out.update()
      .specialize(is_dense && length >= lanes)
      .vectorize(s.column, lanes, TailStrategy::GuardWithIf);
}

}  // namespace halmoe::schedules::cpu
