// Multiply-adds on pair panels.
// It takes the depth in one order whatever the tile's shape, which keeps a token's bits independent
// of its batch.
#pragma once

#include "schedules/cpu/prefetch.h"
#include "schedules/cpu/units/register_tiles.h"

namespace halmoe::schedules::cpu {

/// float32 rows: each word is widened twice, once for each of its depths.
inline void matmul_pairs(algorithms::Matmul& s, const Prefetcher& prefetch,
                         const ImageParam& weights, const Upcoming& upcoming) {
  const RVar half("half");
  const Var lane("lane");
  in_pair_steps(s, half, lane).reorder(lane, s.column, s.row, half).vectorize(lane).unroll(half);
  prefetch.meanwhile(upcoming);
  prefetch.ahead(weights, kLongStreamLead);
}

}  // namespace halmoe::schedules::cpu
