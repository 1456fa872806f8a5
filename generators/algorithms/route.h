// The router: scores, and each token's best experts.
#pragma once

#include "generators/algorithms/ranking.h"
#include "generators/algorithms/scoring.h"

namespace halmoe::algorithms {

struct RouteParameters {
  Expr tokens, experts, top_k;
  Expr is_softmax, renormalize, scale;
  Expr groups, top_groups;  ///< Both 1 where experts are not grouped.
  Expr sums_best_two;       ///< Or else a group ranks by its best score alone.
};

/// Stages that are indexed by token first are small per-token tables; the wrapper lends their
/// memory.
struct Route {
  Var token{"token"}, index{"index"};
  Scorer scorer;
  Func picked_total{"picked_total"}, best_two{"best_two"};
  Func scores{"scores"};                ///< (token, expert)
  Func group_keys{"group_keys"};        ///< (token, group)
  Func best_groups{"best_groups"};      ///< (token, rank): keys
  Func expert_keys{"expert_keys"};      ///< (token, expert); 0 outside the best groups
  Func best_experts{"best_experts"};    ///< (token, rank): keys
  Func ids{"ids"}, weights{"weights"};  ///< (rank, token)
};

using Ranker = void (*)(Func& best, const Ranking& ranking);

inline Route route(const Func& logits, const Func& bias, const RouteParameters& p,
                   Ranker rank_keys) {
  Route s;
  const Var& token = s.token;
  const Var& index = s.index;
  // Tables may run past the last token, to fill a vector.
  const auto logit = [&](const Expr& expert) { return logits(expert, min(token, p.tokens - 1)); };

  s.scorer.define(index, token, p.experts, p.is_softmax, logit);
  const Expr term = s.scorer.terms(index, token);
  s.scores(token, index) = select(p.is_softmax, term / s.scorer.total(token), term);
  const auto biased = [&](const Expr& e) { return s.scores(token, e) + bias(e); };

  const Expr group_size = p.experts / p.groups;
  const RDom member(0, select(p.groups > 1, group_size, 0), "member");
  const Expr candidate =
      biased(unsafe_promise_clamped(index * group_size + member, 0, p.experts - 1));
  // NaN ranks last, so it also stands for "none yet".
  const Expr none = reinterpret<float>(Expr(0x7fc00000));
  s.best_two(token, index) = {none, none};
  const Expr first = s.best_two(token, index)[0];
  const Expr second = s.best_two(token, index)[1];
  const auto beats = [&](const Expr& held) { return candidate > held || is_nan(held); };
  s.best_two(token, index) = {select(beats(first), candidate, first),
                              select(beats(first), first, beats(second), candidate, second)};
  s.group_keys(token, index) =
      key_of(select(p.sums_best_two && group_size > 1, first + second, first), index);
  rank_keys(s.best_groups, {token, index, s.group_keys, p.groups, p.top_groups});

  const Expr group = unsafe_promise_clamped(index / group_size, 0, p.groups - 1);
  const Expr is_eligible =
      p.groups == 1 || s.group_keys(token, group) >= s.best_groups(token, p.top_groups - 1);
  s.expert_keys(token, index) = select(is_eligible, key_of(biased(index), index), cast<int64_t>(0));
  rank_keys(s.best_experts, {token, index, s.expert_keys, p.experts, p.top_k});

  const auto id = [&](const Expr& rank) { return id_of(s.best_experts(token, rank)); };
  const auto score = [&](const Expr& rank) {
    return s.scores(token, unsafe_promise_clamped(id(rank), 0, p.experts - 1));
  };
  const RDom rank(0, p.top_k, "rank");
  s.picked_total(token) = 0.0f;
  s.picked_total(token) += score(rank);
  s.ids(index, token) = id(index);
  s.weights(index, token) =
      select(p.renormalize, score(index) / (s.picked_total(token) + 1e-20f), score(index)) *
      p.scale;
  return s;
}

}  // namespace halmoe::algorithms
