// The end of the layer. What is computed again after an overflow is rare, so those stages are laid
// out to leave early, and not to be fast.
#pragma once

#include "generators/algorithms/gpu/overflow.h"
#include "schedules/cuda/routing.h"

namespace halmoe::schedules::cuda {

/// The rows and the weights of a token's slots, by assignment.
struct LoadedSlots {
  Func rows{"loaded_rows"}, weights{"loaded_weights"};
};

/// With few tokens latency is the bound, so a thread loads several slots before it adds any.
inline void combine(algorithms::Scatter& s, LoadedSlots& loaded, int lanes,
                    const Expr& addend_type) {
  constexpr int kLoadsInFlight = 4;
  const RVar slot("in_flight");
  scatter(s, lanes);
  s.sum.update()
      .split(s.slot, s.slot, slot, kLoadsInFlight, TailStrategy::GuardWithIf)
      .unroll(slot);
  s.sum.update().reorder(s.column, slot, s.slot);
  for (Func* stage : {&loaded.rows, &loaded.weights}) {
    const Var assignment = stage->args().back();
    stage->compute_at(s.sum, s.slot).bound_extent(assignment, kLoadsInFlight).unroll(assignment);
  }
  loaded.rows.vectorize(loaded.rows.args().front(), lanes);
  // The addend is read an element at a time, which would slow a wide kernel.
  if (lanes > 1) s.out.specialize(addend_type == kAbsent);
}

/// Halide skips `exact` for each element that does not need it.
inline void redo_sum(algorithms::Scatter& s, algorithms::RedoSum& redone, int lanes) {
  const Var lane = Loops().lane;
  redone.out.compute_at(s.out, Loops().thread).split(s.column, s.column, lane, lanes).unroll(lane);
  redone.exact.compute_at(redone.out, lane);
}

/// A few threads take a row: with more, finding that nothing was lost would take several waves.
inline void redo_hidden(algorithms::RedoHidden& s) {
  constexpr int kRowThreads = 8;
  const RVar pass("pass");
  const RVar thread("thread");
  const RVar thread_row("thread_row");
  const RVar block("block");
  s.out.update()
      .split(s.redone.x, pass, thread, kRowThreads, TailStrategy::GuardWithIf)
      .split(s.redone.y, block, thread_row, kBlockThreads / kRowThreads, TailStrategy::GuardWithIf)
      .reorder(pass, thread, thread_row, block)
      .gpu_threads(thread, thread_row)
      .gpu_blocks(block);
  s.sums.compute_at(s.out, pass);
}

}  // namespace halmoe::schedules::cuda
