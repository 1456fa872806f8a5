#pragma once

#include "generators/algorithms/activation.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Runs inside one matmul task, on rows that are padded to whole vectors.
inline void activate(algorithms::Activate& s, const Target& target, const OutputImageParam& gate,
                     const OutputImageParam& up) {
  s.out.vectorize(s.column, target.natural_vector_size<float>(), TailStrategy::RoundUp);
  for (int kind = 0; kind <= static_cast<int>(Activation::gpt_oss); ++kind) {
    s.out.specialize(s.kind == kind)
        .specialize(gate.dim(0).stride() == 1 && up.dim(0).stride() == 1);
  }
  s.out.specialize_fail("unknown activation");
}

}  // namespace halmoe::schedules::cpu
