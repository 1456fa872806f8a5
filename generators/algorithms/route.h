// The router: scores, and each token's best experts.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct RouteParameters {
  Expr tokens, experts, top_k;
  Expr is_softmax, renormalize, scale;
  Expr groups, top_groups;  ///< Both 1 where experts are not grouped.
};

/// Stages that are indexed by token first are small per-token tables; the wrapper lends their
/// memory. A key orders (value, id) pairs: a higher value, then a lower id, gives a larger key.
struct Route {
  Var token{"token"}, index{"index"};
  Func peak{"peak"}, total{"total"}, picked_total{"picked_total"}, best_two{"best_two"};
  Func scores{"scores"};                ///< (token, expert)
  Func group_keys{"group_keys"};        ///< (token, group)
  Func best_groups{"best_groups"};      ///< (token, rank): keys
  Func expert_keys{"expert_keys"};      ///< (token, expert); 0 outside the best groups
  Func best_experts{"best_experts"};    ///< (token, rank): keys
  Func ids{"ids"}, weights{"weights"};  ///< (rank, token)
};

namespace detail {

/// Never 0 and never the largest integer. NaN ranks below -infinity, and -0 equals +0.
inline Expr key_of(const Expr& value, const Expr& id) {
  const Expr bits = reinterpret<int32_t>(value + 0.0f);
  const Expr ordered = reinterpret<uint32_t>(bits ^ ((bits >> 31) | Int(32).min()));
  const Expr rank = select(is_nan(value), cast<uint32_t>(1), ordered);
  return cast<int64_t>((cast<uint64_t>(rank) << 31) | cast<uint64_t>(0x7fffffff - id));
}

inline Expr id_of(const Expr& key) {
  return cast<int32_t>(~key & 0x7fffffff);
}

/// best(token, rank) becomes the largest key below best(token, rank - 1).
inline void rank_keys(Func& best, const Func& keys, const Var& token, const Expr& candidates,
                      const Expr& ranks) {
  const RDom r({{0, candidates}, {0, ranks}}, "ranking");
  const Expr key = keys(token, r.x);
  const Expr ceiling = select(r.y == 0, Int(64).max(), best(token, max(r.y - 1, 0)));
  best(token, r.y) = max(best(token, r.y), select(key < ceiling, key, cast<int64_t>(0)));
}

}  // namespace detail

inline Route route(const Func& logits, const Func& bias, const RouteParameters& p) {
  Route s;
  const Var& token = s.token;
  const Var& index = s.index;
  // Tables may run past the last token, to fill a vector.
  const auto logit = [&](const Expr& expert) { return logits(expert, min(token, p.tokens - 1)); };

  const RDom expert(0, select(p.is_softmax, p.experts, 0), "expert");
  s.peak(token) = Float(32).min();
  s.peak(token) = at_least(s.peak(token), logit(expert));
  s.total(token) = 0.0f;
  s.total(token) += exponential(logit(expert) - s.peak(token));
  s.scores(token, index) =
      select(p.is_softmax, exponential(logit(index) - s.peak(token)) / s.total(token),
             sigmoid(logit(index)));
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
  s.group_keys(token, index) = detail::key_of(select(group_size > 1, first + second, first), index);
  s.best_groups(token, index) = cast<int64_t>(0);
  detail::rank_keys(s.best_groups, s.group_keys, token, p.groups, p.top_groups);

  const Expr group = unsafe_promise_clamped(index / group_size, 0, p.groups - 1);
  const Expr is_eligible = s.group_keys(token, group) >= s.best_groups(token, p.top_groups - 1);
  s.expert_keys(token, index) =
      select(is_eligible, detail::key_of(biased(index), index), cast<int64_t>(0));
  s.best_experts(token, index) = cast<int64_t>(0);
  detail::rank_keys(s.best_experts, s.expert_keys, token, p.experts, p.top_k);

  const auto id = [&](const Expr& rank) { return detail::id_of(s.best_experts(token, rank)); };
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
