// Routing is bound by memory. Cores take blocks of rows, and vectors run along a row.
#pragma once

#include "generators/algorithms/routing.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void gather(algorithms::Gather& s, const Target& target) {
  const OutputImageParam out = s.out.output_buffer();
  const Expr width = out.dim(0).extent();
  const int lanes = target.natural_vector_size(out.type());
  const Var task("task");
  s.out
      .split(s.row, task, s.row, rows_per_task(width, 2 * out.type().bytes()),
             TailStrategy::GuardWithIf)
      .parallel(task);
  for (const Expr& weighting : {s.is_weighted, !s.is_weighted}) {
    s.out.specialize(weighting && width >= 2 * lanes)
        .vectorize(s.column, 2 * lanes, TailStrategy::ShiftInwards);
  }
  s.token.compute_at(s.out, s.row);
}

inline void scatter(algorithms::Scatter& s, const Target& target, const ImageParam& routed,
                    const Expr& top_k) {
  const Expr width = s.out.output_buffer().dim(0).extent();
  const int lanes = target.natural_vector_size<float>();
  const Var task("task");
  const Var tile("tile");
  s.out
      .split(s.token, task, s.token,
             rows_per_task(width, cast<int64_t>(top_k) * routed.type().bytes() + 4),
             TailStrategy::GuardWithIf)
      .parallel(task);
  // A column tile's sums stay in registers while the token's rows stream past side by side.
  for (const int vectors : {8, 1}) {
    s.out.specialize(width >= vectors * lanes)
        .split(s.column, tile, s.column, vectors * lanes, TailStrategy::ShiftInwards)
        .vectorize(s.column);
  }
  s.out.split(s.column, tile, s.column, 1).vectorize(s.column);
  s.sum.compute_at(s.out, tile).vectorize(s.column);
  s.sum.update().reorder(s.column, s.slot).vectorize(s.column);
}

inline void scatter_wgrad(algorithms::ScatterWgrad& s, const Target& target,
                          const ImageParam& routed) {
  // Four vectors of partial sums hide the latency of a multiply-add.
  const int lanes = 4 * target.natural_vector_size<float>();
  const Var task("task");
  const Var lane("lane");
  const RVar step("step");
  const RVar within("within");
  s.out
      .split(s.assignment, task, s.assignment,
             rows_per_task(routed.dim(0).extent(), routed.type().bytes()),
             TailStrategy::GuardWithIf)
      .parallel(task);
  Func partial = s.dot.update().split(s.column, step, within, lanes).rfactor(within, lane);
  s.token.compute_at(s.out, s.assignment);
  s.dot.compute_at(s.out, s.assignment);
  partial.compute_at(s.out, s.assignment).vectorize(lane);
  partial.update().reorder(lane, step).vectorize(lane);
  s.dot.update().atomic().vectorize(within);
}

}  // namespace halmoe::schedules::cpu
