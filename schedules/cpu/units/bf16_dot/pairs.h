// Dot products of bfloat16 on pair panels.
// It takes the depth in one order whatever the tile's shape, which keeps a token's bits independent
// of its batch.
#pragma once

#include "schedules/cpu/prefetch.h"
#include "schedules/cpu/units/register_tiles.h"

namespace halmoe::schedules::cpu {

/// Halide turns a vector of two-term sums into vdpbf16ps.
inline void in_dot_products(algorithms::Matmul& s) {
  const RVar half("half");
  const Var lane("lane");
  in_pair_steps(s, half, lane).atomic().vectorize(half).vectorize(lane);
}

inline void matmul_bf16_dot(algorithms::Matmul& s, const Prefetcher& prefetch,
                            const ImageParam& weights, const Upcoming& upcoming) {
  in_dot_products(s);
  prefetch.meanwhile(upcoming);
  prefetch.ahead(weights, kLongStreamLead);
}

}  // namespace halmoe::schedules::cpu
