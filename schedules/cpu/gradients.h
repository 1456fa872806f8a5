// Vectors run along a row. Each row is one core's, so its sums keep their order.
#pragma once

#include "generators/algorithms/activation_backward.h"
#include "generators/algorithms/route_backward.h"
#include "schedules/cpu/route.h"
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

/// Runs inside one task, on a few tokens whose terms stay in cache: each takes one exponential.
inline void route_backward(algorithms::RouteBackward& s, const Target& target,
                           const ImageParam& logits, const Expr& is_softmax) {
  const int lanes = target.natural_vector_size<float>();
  Func terms = s.scorer.terms;
  terms.compute_root().vectorize(s.expert, lanes, TailStrategy::GuardWithIf);
  // Memory would idle during the exponentials, so they fetch the next token's logits.
  terms.prefetch(logits, s.expert, s.token, 1, PrefetchBoundStrategy::NonFaulting);
  terms.specialize(is_softmax);
  reduce_along_experts(s.scorer.peak_bits, s.scorer.expert, {terms, s.token});
  s.summary.compute_root();
  reduce_along_experts(s.scorer.total, s.scorer.expert, {s.summary, s.token});
  s.picked.compute_at(s.summary, s.token);
  s.out.vectorize(s.expert, lanes, TailStrategy::GuardWithIf);
  s.out.update().unscheduled();
}

}  // namespace halmoe::schedules::cpu
