// The obvious schedule: a task for each token, and vectors along its row.
#pragma once

#include "generators/algorithms/routing.h"
#include "schedules/cpu/prefetch.h"

namespace halmoe::schedules::named {

using namespace Halide;

inline void schedule(algorithms::Scatter& s, const ImageParam& routed, const Expr& /*top_k*/,
                     const cpu::Prefetcher& /*prefetch*/) {
  const Var tile("tile");
  s.out.split(s.column, tile, s.column, cpu::line_elements(routed), TailStrategy::GuardWithIf)
      .vectorize(s.column)
      .parallel(s.token);
  s.sum.compute_at(s.out, tile)
      .vectorize(s.column, cpu::line_elements(routed), TailStrategy::GuardWithIf);
  s.sum.update()
      .reorder(s.column, s.slot)
      .vectorize(s.column, cpu::line_elements(routed), TailStrategy::GuardWithIf);
}

}  // namespace halmoe::schedules::named
