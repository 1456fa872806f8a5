// The router. A token's sums stay in one thread, so that they keep their order.
#pragma once

#include "generators/algorithms/route.h"
#include "generators/algorithms/route_backward.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

/// A warp takes a token. Its threads share the experts' scores and keys, and one of them then plays
/// the tournament, whose steps depend on each other.
inline void route_by_warp(algorithms::Route& s, Func& picks) {
  using enum algorithms::TournamentStep;
  constexpr int kInFlight = 8;
  const Var thread = Loops().thread;
  const auto over_warp = [&]<class Loop>(Stage stage, const Loop& loop) {
    const Loop lane("lane");
    return stage.split(loop, loop, lane, kWarp, TailStrategy::GuardWithIf)
        .reorder(loop, lane)
        .gpu_threads(lane);
  };
  // Halide lays tables out in units of the widest type, and would round an odd size down.
  const auto in_block = [&](Func table, const Var& axis) {
    return table.compute_at(picks, s.token).store_in(MemoryType::GPUShared).align_storage(axis, 2);
  };
  over_warp(picks, s.index).gpu_blocks(s.token);

  const RVar step("step");
  const RVar lane("lane");
  Stage peak = s.scorer.peak_bits.update();
  peak.split(s.scorer.expert, step, lane, kWarp, TailStrategy::GuardWithIf);
  in_block(peak.rfactor(lane, thread), thread).gpu_threads(thread).update().gpu_threads(thread);
  peak.unroll(lane);
  s.scorer.total.update().unroll(s.scorer.expert, kInFlight);
  for (Func sum : {s.scorer.peak_bits, s.scorer.total, s.picked_total}) {
    sum.compute_at(in_block(sum.in(), s.token).gpu_threads(s.token), s.token);
  }
  for (const Func& table : {s.scorer.terms, s.scores, s.group_keys}) {
    over_warp(in_block(table, s.index), s.index);
  }
  s.best_two.compute_at(s.group_keys, s.index);
  for (Func ranking : {s.best_groups, s.best_experts}) {
    in_block(ranking, s.index);
    over_warp(ranking.update(kEnter).allow_race_conditions(), ranking.rvars(kEnter)[0]);
    ranking.update(kTakeWinners).gpu_threads(s.token);
    for (const int unrolled : {kPad, kPlayWideRounds, kPlayFinals}) {
      ranking.update(unrolled).unroll(ranking.rvars(unrolled)[0]).gpu_threads(s.token);
    }
  }
}

/// For tables that shared memory cannot hold. A thread takes a token.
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
