// Quantising runs inside tasks, a block at a time.
#pragma once

#include "generators/algorithms/quantized/quantize.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void largest_magnitude(algorithms::Largest& s) {
  const RVar inner("inner");
  s.largest.compute_root().store_in(MemoryType::Register);
  s.largest.update()
      .split(s.all, s.all, inner, 32, TailStrategy::GuardWithIf)
      .atomic()
      .vectorize(inner);
}

inline void quantize(algorithms::Quantize& s, const Registers& registers) {
  const int lanes = registers.lanes(DType::f32);
  const LoopLevel each_block(s.out, s.block);
  s.out.unroll(s.position);
  s.level_bytes.compute_at(each_block).vectorize(s.position, lanes);
  s.header.compute_at(each_block);
  for (Func reduction : {s.peak, s.first, s.loss}) {
    if (!reduction.defined()) continue;
    reduction.compute_at(each_block).update().atomic().vectorize(s.within);
  }
}

}  // namespace halmoe::schedules::cpu
