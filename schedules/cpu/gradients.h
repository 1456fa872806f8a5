// Vectors run along a row. Each row is one core's, so its sums keep their order.
#pragma once

#include "generators/algorithms/activation_backward.h"
#include "generators/algorithms/route_backward.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Runs inside one task, on a few rows that stay in cache.
inline void activate_backward(algorithms::ActivateBackward& s, const Target& target,
                              const Expr& is_dense) {
  const int lanes = target.natural_vector_size<float>();
  const Expr width = s.terms.output_buffers()[0].dim(0).extent();
  s.terms.compute_root();
  for (int kind = 0; kind <= static_cast<int>(Activation::gpt_oss); ++kind) {
    s.terms.specialize(s.kind == kind)
        .specialize(width >= lanes)
        .vectorize(s.column, lanes, TailStrategy::ShiftInwards)
        .never_partition_all()
        .specialize(is_dense);
  }
  s.terms.specialize_fail("unknown activation");

  const Var lane("lane");
  const RVar step("step");
  const RVar within("within");
  Func partial = s.dot.update().split(s.along, step, within, 2 * lanes).rfactor(within, lane);
  s.dot.compute_at(s.weight_gradient, s.row);
  partial.compute_at(s.weight_gradient, s.row).vectorize(lane);
  partial.update().reorder(lane, step).vectorize(lane);
}

inline void route_backward(algorithms::RouteBackward& s, const Target& target) {
  const int lanes = target.natural_vector_size<float>();
  const Expr experts = s.out.output_buffer().dim(0).extent();
  const Var task("task");
  const Var block("block");
  // An exponential takes as long as moving this many bytes.
  constexpr int kColumnCost = 64;
  s.out
      .split(s.token, task, s.token, rows_per_task(experts, kColumnCost), TailStrategy::GuardWithIf)
      .parallel(task);
  s.out.specialize(experts >= lanes)
      .split(s.expert, block, s.expert, lanes, TailStrategy::ShiftInwards)
      .vectorize(s.expert);
  s.out.split(s.expert, block, s.expert, 1).vectorize(s.expert);
  s.score_gradient.compute_at(s.out, block).vectorize(s.expert);
  s.score_gradient.update().reorder(s.expert, s.rank).vectorize(s.expert);
  for (Func per_token : {s.peak, s.total, s.picked}) per_token.compute_at(s.out, s.token);

  const Var lane("lane");
  const RVar step("step");
  const RVar within("within");
  Func partial = s.total.update().split(s.all, step, within, lanes).rfactor(within, lane);
  partial.compute_at(s.out, s.token).vectorize(lane);
  partial.update().reorder(lane, step).vectorize(lane);
}

}  // namespace halmoe::schedules::cpu
