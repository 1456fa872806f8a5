// Runs may overlap, so one core takes a list in order, with vectors along each run. The wrapper
// gives each core a part of the destination, and a list of its own.
#pragma once

#include "generators/algorithms/xla.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void runs_in_order(algorithms::MoveRuns& s) {
  s.out.update().reorder(s.column, s.run);
}

inline void move_runs(algorithms::MoveRuns& s, const Target& target, const ImageParam& source,
                      bool is_common) {
  const OutputImageParam out = s.out.output_buffer();
  const Expr length = out.dim(0).extent();
  const int lanes = std::min(target.natural_vector_size(source.type()), 16);
  const Expr is_dense = source.dim(0).stride() == 1 && out.dim(0).stride() == 1;
  runs_in_order(s);
  // With no inner loop, many scalars' cache misses are in flight at once.
  s.out.update().specialize(length == 1);
  // The fewer instructions a run takes, the more runs' cache misses are in flight.
  if (constexpr int kUnrolled = 64; is_common) {
    s.out.update()
        .specialize(is_dense && length % kUnrolled == 0)
        .vectorize(s.column, kUnrolled, TailStrategy::GuardWithIf);
  }
  s.out.update()
      .specialize(is_dense && length >= lanes)
      .vectorize(s.column, lanes, TailStrategy::GuardWithIf);
}

/// Indices and updates are read once, so they are fetched past the caches that hold `out`.
inline void add_scalars(algorithms::AddScalars& s, const ImageParam& source,
                        const ImageParam& index, const Expr& clips) {
  constexpr int kGranulesAhead = 16;
  s.out.update().unroll(s.scalar.x);
  for (const ImageParam& stream : {source, index}) {
    s.out.update().prefetch(stream, s.scalar.y, s.scalar.y, kGranulesAhead,
                            PrefetchBoundStrategy::NonFaulting);
  }
  s.out.update().specialize(clips);
}

}  // namespace halmoe::schedules::cpu
