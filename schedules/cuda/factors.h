// A thread for each vector of an adapter's factor.
#pragma once

#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline constexpr int kVectorWords = 4;

/// The first of the `outer` axes may be as short as a rank, so a block takes some of the second.
inline void thread_each_vector(Func& out, const std::vector<Var>& outer) {
  const Loops loops;
  out.tile(outer[0], outer[1], loops.thread, loops.thread_row, kWarp, kBlockThreads / kWarp,
           TailStrategy::GuardWithIf)
      .gpu_threads(loops.thread, loops.thread_row);
  as_grid(out, {outer.begin(), outer.end()});
}

/// (word, i, j, k)
inline void round_factor(Func& out) {
  const std::vector<Var> axes = out.args();
  out.bound(axes[0], 0, kVectorWords).vectorize(axes[0]);
  thread_each_vector(out, {axes.begin() + 1, axes.end()});
}

/// (half, word, i, j, k)
inline void widen_factor(Func& out) {
  const std::vector<Var> axes = out.args();
  out.bound(axes[0], 0, 2).bound(axes[1], 0, kVectorWords).unroll(axes[0]).unroll(axes[1]);
  thread_each_vector(out, {axes.begin() + 2, axes.end()});
}

}  // namespace halmoe::schedules::cuda
