// Vectors run across tokens, so that each token's sums and rankings keep their order.
#pragma once

#include "generators/algorithms/route.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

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
  for (Func per_token : {s.peak, s.total}) {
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

}  // namespace halmoe::schedules::cpu
