// The schedules of stages that a whole block computes.
#pragma once

#include "schedules/cuda/threads.h"
#include "schedules/passes/gpu/async_copies.h"

namespace halmoe::schedules::cuda {

struct InThreads {
  Var thread;
  int threads;
  /// Without the passes, what threads would exchange through instructions goes through shared
  /// memory.
  bool is_in_registers;

  /// The axes inside `thread` are unrolled, but for a first one that `is_vector`.
  void operator()(Func& stage, const Func& user, const RVar& loop, bool is_vector = false) const {
    stage.compute_at(user, loop).bound(thread, 0, threads).gpu_threads(thread);
    stage.store_in(is_in_registers ? MemoryType::Register : MemoryType::GPUShared);
    // Halide would skip a piece of work that stores nothing, which keeps its registers taken.
    stage.bound_extent(stage.args().back(), 1);
    for (const Var& axis : stage.args()) {
      if (axis.same_as(thread)) break;
      std::exchange(is_vector, false) ? stage.vectorize(axis) : stage.unroll(axis);
    }
  }
};

/// An update of `staged` that copies lines of eight vectors. A thread has one vector of every 16th
/// line, and of each of its `parts`, and so few addresses to keep.
inline void copy_lines(Func& staged, int update, const RVar& lane, const RVar& vector,
                       const RVar& line, const std::vector<VarOrRVar>& parts) {
  const RVar thread("thread");
  const RVar pass("pass");
  declare_disjoint(staged, update);
  Stage stage = staged.update(update).split(line, pass, line, passes::kCopyingThreads / 8);
  std::vector<VarOrRVar> loops{lane, pass, vector, line};
  loops.insert(loops.begin() + 1, parts.begin(), parts.end());
  stage.reorder(loops).fuse(vector, line, thread).vectorize(lane).unroll(pass).gpu_threads(thread);
  for (const VarOrRVar& part : parts) stage.unroll(part);
}

}  // namespace halmoe::schedules::cuda
