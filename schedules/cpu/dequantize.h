// Dequantising runs inside tasks, on a piece of a row.
#pragma once

#include "generators/algorithms/quantized/dequantize.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void dequantize(algorithms::Dequantize& s) {
  s.out.unroll(s.byte).vectorize(s.quad, 4).unroll(s.quad).unroll(s.group);
  s.scale.compute_at(s.out, s.group);
  for (Func stage : {s.entries, s.quads}) {
    if (stage.defined()) stage.compute_at(s.out, s.group).vectorize(s.quad, 4).unroll(s.quad);
  }
}

inline void dequantize_apart(algorithms::DequantizeApart& s) {
  s.out.vectorize(s.position, 16, TailStrategy::GuardWithIf);
  s.factors.compute_at(s.out, s.group);
}

}  // namespace halmoe::schedules::cpu
