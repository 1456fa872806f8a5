// A block finds a row's largest value.
#pragma once

#include "generators/algorithms/gpu/fit.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline void largest(algorithms::Largest& s) {
  constexpr int kLoadsInFlight = 8;
  const Var thread = Loops().thread;
  s.out.split(s.row, s.row, thread, 1).gpu_threads(thread).gpu_blocks(s.row);
  s.bits.compute_at(s.out, thread).update().unroll(s.any_lane, kWarp);
  Func shared = s.of_lane.in().compute_at(s.out, s.row).gpu_threads(s.lane);
  s.of_lane.compute_at(shared, s.lane).update().unroll(s.pass, kLoadsInFlight);
}

inline void fit_rows(Func& out, int lanes) {
  const std::vector<Var> axes = out.args();
  tile_rows(out, axes[0], axes[1], lanes);
  as_grid(out, {axes[0], axes[1]});
}

}  // namespace halmoe::schedules::cuda
