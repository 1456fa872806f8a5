// Finds each token's best few among its candidates. Both ways give the same keys in the same order.
#pragma once

#include "generators/algorithms/floats.h"
#include "layouts/route_tables.h"

namespace halmoe::algorithms {

/// A key orders (value, id) pairs: a higher value, then a lower id, gives a larger key. It is never
/// 0 and never the largest integer. NaN ranks below -infinity, and -0 equals +0.
inline Expr key_of(const Expr& value, const Expr& id) {
  const Expr bits = reinterpret<int32_t>(value + 0.0f);
  const Expr ordered = reinterpret<uint32_t>(bits ^ ((bits >> 31) | Int(32).min()));
  const Expr rank = select(is_nan(value), cast<uint32_t>(1), ordered);
  return cast<int64_t>((cast<uint64_t>(rank) << 31) | cast<uint64_t>(0x7fffffff - id));
}

inline Expr id_of(const Expr& key) {
  return cast<int32_t>(~key & 0x7fffffff);
}

struct Ranking {
  Var token, index;
  Func keys;  ///< (token, candidate). A key of 0 never wins.
  Expr candidates, ranks;
};

/// best(token, rank) is the largest key below best(token, rank - 1). Each rank reads every key, but
/// at an address that is the same for all tokens, so vectors and warps can run across tokens.
inline void rank_by_scanning(Func& best, const Ranking& p) {
  best(p.token, p.index) = cast<int64_t>(0);
  const RDom r({{0, p.candidates}, {0, p.ranks}}, "ranking");
  const Expr key = p.keys(p.token, r.x);
  const Expr ceiling = select(r.y == 0, Int(64).max(), best(p.token, max(r.y - 1, 0)));
  best(p.token, r.y) = max(best(p.token, r.y), select(key < ceiling, key, cast<int64_t>(0)));
}

/// The update definitions of `rank_by_tournament`, in order.
enum TournamentStep : std::uint8_t { kPad, kEnter, kPlayWideRounds, kPlayFinals, kTakeWinners };

/// A knockout tournament, in which a rank costs the logarithm of the candidates. The tree follows
/// the winners in `best`: node n holds the larger of nodes 2n and 2n + 1, and node 1 is the root.
inline void rank_by_tournament(Func& best, const Ranking& p) {
  constexpr int kGranule = layouts::kTournamentGranule;
  const Expr leaves = (p.candidates + kGranule - 1) / kGranule * kGranule;
  const auto node = [&](const Expr& n) { return best(p.token, p.ranks + n); };
  const auto match = [&](const Expr& n) { return max(node(2 * n), node(2 * n + 1)); };
  const Expr none = cast<int64_t>(0);
  best(p.token, p.index) = undef<int64_t>();

  const RDom pad(0, kGranule, "pad");
  node(2 * leaves - kGranule + pad) = none;
  const RDom entrant(0, p.candidates, "entrant");
  node(leaves + entrant) = p.keys(p.token, entrant);
  // From node kGranule on, no match in a granule of nodes waits for another in the same one.
  const RDom wide({{0, kGranule}, {0, leaves / kGranule - 1}}, "wide");
  const Expr wide_node = leaves - (wide.y + 1) * kGranule + wide.x;
  node(wide_node) = match(wide_node);
  const RDom last(1, kGranule - 1, "last");
  node(kGranule - last) = match(kGranule - last);

  // Step 0 takes the root as this rank's winner, step 1 clears its leaf, and the others replay the
  // matches above that leaf. From a shallow leaf the last of them is node 0, which nothing needs.
  const Expr depth = 32 - count_leading_zeros(2 * leaves - 1);
  const RDom r({{0, depth + 1}, {0, p.ranks}}, "replay");
  const Expr winner = select(r.x == 0, node(1), best(p.token, r.y));
  const Expr leaf = leaves + min(id_of(winner), leaves - 1);
  const Expr above = leaf >> cast<uint32_t>(max(r.x - 1, 0));
  const Expr place = select(r.x == 0, r.y, p.ranks + above);
  const Expr parent = unsafe_promise_clamped(select(r.x <= 1, 1, above), 0, leaves - 1);
  best(p.token, unsafe_promise_clamped(place, 0, p.ranks + 2 * leaves - 1)) =
      select(r.x == 0, winner, r.x == 1, none, match(parent));
}

}  // namespace halmoe::algorithms
