// Routing is bound by memory.
#pragma once

#include "generators/algorithms/routing.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline void gather(algorithms::Gather& s, int lanes) {
  // Four rows share a thread's index arithmetic, which would otherwise be the bound.
  tile_rows(s.out, s.column, s.row, lanes,
            {.across = lanes > 1 ? kWarp / 2 : kWarp, .rows_per_thread = 4});
  // The grid finishes one strip of columns before it starts the next. A strip of 256 bytes of each
  // token stays in the L2 cache, so it is read from memory once, however many rows it feeds.
  as_grid(s.out, {s.row, s.column});
  s.out.specialize(s.is_weighted);
}

inline void scatter(algorithms::Scatter& s, int lanes) {
  tile_rows(s.out, s.column, s.token, lanes, {.threads = 4 * kWarp});
  as_grid(s.out, {s.column, s.token});
  s.sum.compute_at(s.out, Loops().thread).vectorize(s.column, lanes);
  s.sum.update().vectorize(s.column, lanes);
}

/// Half a warp takes an assignment. A block's assignments are adjacent, so they share gradient
/// rows. The last block reads the map past its end.
inline void scatter_wgrad(algorithms::ScatterWgrad& s, int lanes) {
  constexpr int kParts = kWarp / 2;
  constexpr int kAssignments = 8;
  const Loops loops;
  const RVar step("step");
  const RVar part("part");
  const RVar element("element");
  s.out.split(s.assignment, loops.block, loops.thread, kAssignments, TailStrategy::GuardWithIf)
      .gpu_blocks(loops.block)
      .gpu_threads(loops.thread);
  s.dot.update().split(s.column, step, element, lanes).split(step, step, part, kParts);
  Func of_thread = s.dot.update().rfactor(part, loops.thread);
  Func of_lane = of_thread.update().rfactor(element, loops.lane);
  s.dot.compute_at(s.out, loops.thread).update().unroll(part);
  s.dot.update().specialize(s.column.x.extent() >= kParts * lanes);

  Func shared = of_thread.in().compute_at(s.out, loops.block);
  shared.bound(loops.thread, 0, kParts).bound_extent(s.assignment, kAssignments);
  shared.reorder(loops.thread, s.assignment).gpu_threads(loops.thread, s.assignment);
  of_thread.compute_at(shared, loops.thread).update().unroll(element);
  of_lane.compute_at(shared, loops.thread).reorder_storage(loops.lane, s.assignment, loops.thread);
  of_lane.bound(loops.lane, 0, lanes).bound_extent(loops.thread, 1).bound_extent(s.assignment, 1);
  of_lane.vectorize(loops.lane).update().reorder(loops.lane, step).vectorize(loops.lane);
}

}  // namespace halmoe::schedules::cuda
