// A task writes one FP8 block, which it reads twice while it is in cache.
#pragma once

#include "generators/algorithms/quantized/quantize_fp8.h"

namespace halmoe::schedules::cpu {

using namespace Halide;

inline void quantize_fp8(algorithms::QuantizeFp8& s) {
  const RVar inner("inner");
  s.peak.compute_root().store_in(MemoryType::Register);
  s.peak.update()
      .split(s.all, s.all, inner, 64, TailStrategy::GuardWithIf)
      .atomic()
      .vectorize(inner);
  s.codes.vectorize(s.index, 16, TailStrategy::GuardWithIf);
}

}  // namespace halmoe::schedules::cpu
