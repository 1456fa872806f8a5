// A thread takes a token, so that its sums and rankings keep their order.
#pragma once

#include "generators/algorithms/route.h"
#include "generators/algorithms/route_backward.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline void route(algorithms::Route& s, const Expr& is_softmax) {
  constexpr int kInFlight = 8;
  const Var thread = Loops().thread;
  for (Func table :
       {s.group_keys, s.best_groups, s.expert_keys, s.best_experts, s.ids, s.weights}) {
    thread_each(table.compute_root(), {s.token, s.index}, {}, kWarp);
  }
  thread_each(s.scores.compute_root(), {s.token}, {s.index}, kWarp);
  s.scores.unroll(s.index, kInFlight, TailStrategy::GuardWithIf).specialize(is_softmax);
  for (Func ranking : {s.best_groups, s.best_experts}) {
    const std::vector<RVar> loops = ranking.rvars();
    thread_each(ranking.update(), {s.token}, {loops[0], loops[1]}, kWarp);
    ranking.update().unroll(loops[0], kInFlight);
  }
  for (Func per_token : {s.scorer.peak_bits, s.scorer.total}) {
    per_token.compute_at(s.scores, thread).update().unroll(per_token.rvars()[0], kInFlight);
  }
  s.best_two.compute_at(s.group_keys, thread);
  s.picked_total.compute_at(s.weights, thread);
}

inline void route_backward(algorithms::RouteBackward& s) {
  thread_each(s.out, {s.token}, {s.expert}, kWarp);
  for (Func per_token : {s.scorer.peak_bits, s.scorer.total, s.picked})
    per_token.compute_at(s.out, Loops().thread);
  s.score_gradient.compute_at(s.out, s.expert);
}

}  // namespace halmoe::schedules::cuda
