// Runs inside one matmul task, on a tile of whole panels.
#pragma once

#include "generators/algorithms/widen.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Reads each panel from end to end. A word of a panel holds `depths` depths, and unrolling them
/// and the panel's vectors leaves no choice between a word's halves to run time.
inline void widen_panels(algorithms::WidenPanels& s, int width, int depths) {
  const Var panel("panel");
  const Var level("level");
  s.out.split(s.column, panel, s.column, width, TailStrategy::RoundUp)
      .split(s.depth, level, s.depth, depths, TailStrategy::RoundUp)
      .reorder(s.column, s.depth, level, panel)
      .vectorize(s.column, width / 2)
      .unroll(s.column)
      .unroll(s.depth);
}

}  // namespace halmoe::schedules::cpu
