// Kernels with no sum in them.
#pragma once

#include "generators/algorithms/activation.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline void elementwise(Func& out) {
  thread_each(out, out.args());
}

/// `out` is (column, row).
inline void activate(Func& out, const Expr& kind, int lanes) {
  const std::vector<Var> axes = out.args();

  tile_rows(out, axes[0], axes[1], lanes);
  as_grid(out, {axes[0], axes[1]});
  for (int known = 0; known <= static_cast<int>(Activation::gpt_oss); ++known) {
    out.specialize(kind == known);
  }
  out.specialize_fail("unknown activation");
}

}  // namespace halmoe::schedules::cuda
