// The router's two schedules, for many tokens and for few. They give a token the same bits.
#pragma once

#include "generators/algorithms/route.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// Splits a reduction over experts into interleaved strands, which it returns as a Func of
/// `strand`. There are equally many on every target and under both schedules, so sums round alike.
inline Func in_strands(Func reduction, const RDom& expert, const Var& strand) {
  constexpr int kStrands = 16;
  const RVar step("step");
  const RVar within("within");
  return reduction.update().split(expert, step, within, kStrands).rfactor(within, strand);
}

/// A reduction over one token's experts, with a strand in each lane.
inline void reduce_along_experts(Func reduction, const RDom& expert, const LoopLevel& per_token) {
  const Var strand("strand");
  Func strands = in_strands(reduction, expert, strand);
  reduction.compute_at(per_token);
  strands.compute_at(per_token).vectorize(strand);
  strands.update().reorder(strand, RVar("step")).vectorize(strand);
}

/// Vectors run across tokens.
inline void route(algorithms::Route& s, const Target& target, const Expr& is_softmax) {
  constexpr int kVectorsPerTask = 8;
  const int lanes = target.natural_vector_size<float>();
  const Var task("task");
  const Var block("block");
  const Var lane("lane");
  const auto across_tokens = [&](Stage stage, std::vector<VarOrRVar> inner_loops) {
    inner_loops.insert(inner_loops.begin(), lane);
    inner_loops.emplace_back(block);
    stage.split(s.token, block, lane, lanes, TailStrategy::RoundUp)
        .reorder(inner_loops)
        .vectorize(lane)
        .split(block, task, block, kVectorsPerTask, TailStrategy::GuardWithIf)
        .parallel(task);
  };

  for (Func table : {s.scores, s.group_keys, s.best_groups, s.expert_keys, s.best_experts}) {
    table.compute_root();
    across_tokens(table, {s.index});
  }
  for (Func ranking : {s.best_groups, s.best_experts}) {
    const std::vector<RVar> loops = ranking.rvars();
    across_tokens(ranking.update(), {loops[0], loops[1]});
  }
  s.scores.specialize(is_softmax);
  const Var strand("strand");
  Func strands = in_strands(s.scorer.total, s.scorer.expert, strand);
  strands.compute_at(s.scores, block).vectorize(s.token, lanes);
  strands.update().reorder(s.token, strand, RVar("step")).vectorize(s.token, lanes);
  for (Func per_token : {s.scorer.peak_bits, s.scorer.total}) {
    per_token.compute_at(s.scores, block).vectorize(s.token, lanes);
    per_token.update().vectorize(s.token, lanes);
  }
  s.best_two.compute_at(s.group_keys, s.index).vectorize(s.token, lanes);
  s.best_two.update().vectorize(s.token, lanes);

  for (Func result : {s.ids, s.weights}) {
    result.compute_root()
        .split(s.token, task, s.token, 1024, TailStrategy::GuardWithIf)
        .parallel(task);
  }
  s.picked_total.compute_at(s.weights, s.token);
}

/// Vectors run along one token's experts.
inline void route_by_token(algorithms::Route& s, const Target& target, const Expr& is_softmax,
                           const Expr& groups, const Expr& bias_stride) {
  using enum algorithms::TournamentStep;
  // An expert takes as long as moving this many bytes.
  constexpr int kExpertCost = 64;
  const int lanes = target.natural_vector_size<float>();
  const Expr task_tokens = rows_per_task(s.scores.output_buffer().dim(1).extent(), kExpertCost);
  const Var task("task");
  const auto share_tokens = [&](Stage stage, std::vector<VarOrRVar> loops) {
    loops.emplace_back(s.token);
    return stage.reorder(loops)
        .split(s.token, task, s.token, task_tokens, TailStrategy::GuardWithIf)
        .parallel(task);
  };

  for (Func table : {s.scores, s.group_keys, s.expert_keys, s.ids, s.weights}) {
    share_tokens(table.compute_root(), {s.index});
  }
  s.scores.vectorize(s.index, lanes, TailStrategy::GuardWithIf).specialize(is_softmax);
  for (const Func& reduction : {s.scorer.peak_bits, s.scorer.total}) {
    reduce_along_experts(reduction, s.scorer.expert, {s.scores, s.token});
  }
  s.best_two.compute_at(s.group_keys, s.index);
  Stage ungrouped =
      s.expert_keys.specialize(groups == 1).vectorize(s.index, lanes, TailStrategy::GuardWithIf);
  ungrouped.specialize(bias_stride == 0);
  ungrouped.specialize(bias_stride == 1);
  s.picked_total.compute_at(s.weights, s.token);

  for (Func ranking : {s.best_groups, s.best_experts}) {
    ranking.compute_root();
    for (int step = 0; step < ranking.num_update_definitions(); ++step) {
      const std::vector<RVar> loops = ranking.rvars(step);
      Stage stage = share_tokens(ranking.update(step), {loops.begin(), loops.end()});
      if (step == kPlayFinals) stage.unroll(loops[0]);
      if (step > kPlayWideRounds) continue;
      // Halide cannot prove what the algorithm says: these lanes touch different nodes.
      stage.allow_race_conditions().vectorize(loops[0], layouts::kTournamentGranule);
    }
  }
}

}  // namespace halmoe::schedules::cpu
