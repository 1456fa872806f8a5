// Matmuls for few rows per expert, which are bound by reading the weights. A block takes some
// columns of one row, its threads share the depth, and their sums meet in shared memory.
//
// The grid finishes a strip of columns for every row before it starts the next. Rows of one expert
// therefore run at about the same time, sorted or not, and share its weights in the L2 cache.
#pragma once

#include "generators/algorithms/matmul.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

namespace detail {

/// Gives each block `columns` columns, and each of 32 threads every 32nd `step` of the depth.
/// Returns those threads' sums, which are indexed by `thread_row`.
///
/// A block is as wide as its widest stage and as high as its highest, so the threads that add the
/// shares up are at most `across` wide.
inline Func share_depth(algorithms::Matmul& s, int columns, int across, const RVar& step,
                        int step_size) {
  const Loops loops;
  const RVar part("part");
  s.out.split(s.column, s.column, loops.thread, columns, TailStrategy::RoundUp)
      .split(loops.thread, loops.thread_row, loops.thread, std::min(columns, across))
      .gpu_threads(loops.thread, loops.thread_row);
  // Without this split, Halide loses sight of a block having just one row, and allocates for all.
  s.out.split(s.row, s.row, loops.lane, 1)
      .reorder(loops.lane, loops.thread, loops.thread_row, s.column);
  as_grid(s.out, {s.row, s.tile, s.column});
  Func of_thread = s.sum.update().split(step, step, part, kWarp).rfactor(part, loops.thread_row);
  s.sum.compute_at(s.out, loops.thread).update().unroll(part);
  // Where every thread has a share, adding them up needs no branch.
  s.sum.update().specialize(s.depth.x.extent() >= kWarp * step_size);
  return of_thread;
}

}  // namespace detail

/// Vectors run along the depth. A warp reads two columns for each load of activations. With one sum
/// for each, a thread fits 32 registers, and so the most threads wait for memory at once.
inline void matmul_dot(algorithms::Matmul& s, int lanes) {
  constexpr int kWarpColumns = 2;
  constexpr int kWarps = 8;
  const Loops loops;
  const Var& part = loops.thread_row;
  const Var warp("warp");
  const RVar step("step");
  const RVar element("element");
  s.sum.update().split(s.depth, step, element, lanes);
  Func of_thread = detail::share_depth(s, kWarps * kWarpColumns, kWarp, step, lanes);

  Func shared = of_thread.in().compute_at(s.out, loops.block);
  shared.bound(part, 0, kWarp);
  // An odd stride spreads the columns over the banks.
  shared.reorder_storage(part, s.column, s.row, s.tile).align_storage(part, kWarp + 1);
  shared.split(s.column, warp, s.column, kWarpColumns, TailStrategy::RoundUp)
      .reorder(s.column, part, warp)
      .unroll(s.column)
      .gpu_threads(part, warp);
  of_thread.compute_at(shared, part).bound_extent(part, 1).bound_extent(s.column, kWarpColumns);
  of_thread.unroll(s.column).update().reorder(element, s.column, step).unroll(s.column);
  // This only lets Halide add up a vector: the sum is the thread's own, and no atomic is emitted.
  of_thread.update().atomic().vectorize(element);
}

/// Vectors run along the columns.
inline void matmul_axpy(algorithms::Matmul& s, int lanes) {
  constexpr int kLoadsInFlight = 4;
  const Loops loops;
  const RVar step("step");
  s.sum.update().rename(s.depth, step);
  Func of_thread = detail::share_depth(s, kColumnGranule, kColumnGranule / lanes, step, 1);

  Func shared = of_thread.in().compute_at(s.out, loops.block);
  shared.bound(loops.thread_row, 0, kWarp);
  shared.split(s.column, loops.thread, loops.lane, lanes, TailStrategy::RoundUp)
      .reorder(loops.lane, loops.thread, loops.thread_row)
      .unroll(loops.lane)
      .gpu_threads(loops.thread, loops.thread_row);
  of_thread.compute_at(shared, loops.thread).vectorize(s.column);
  of_thread.update().reorder(s.column, step).vectorize(s.column).unroll(step, kLoadsInFlight);
}

/// The depth is a group's rows, which are few, so a thread keeps whole sums: eight of one column.
inline void matmul_wgrad(algorithms::Matmul& s) {
  constexpr int kRows = 8;
  const Loops loops;
  s.out.split(s.row, s.row, loops.lane, kRows, TailStrategy::GuardWithIf).unroll(loops.lane);
  thread_each(s.out, {s.column, s.row, s.tile}, {loops.lane}, 4 * kWarp);
  s.sum.compute_at(s.out, loops.thread).bound_extent(s.row, kRows).unroll(s.row);
  s.sum.update().reorder(s.row, s.depth).unroll(s.row);
}

}  // namespace halmoe::schedules::cuda
