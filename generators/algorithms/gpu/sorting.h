// Sorts assignments by expert on a device, and lays the sorted groups out as tiles or as a plan.
#pragma once

#include "generators/algorithms/gpu/planning.h"
#include "layouts/cuda_sizes.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::algorithms {

/// Bad ids sort last, as if they named one more expert.
inline Expr sort_key(const Expr& id, const Expr& experts) {
  return clamp(select(id < 0, experts, id), 0, experts);
}

struct CountSort {
  Var lane{"lane"}, team{"team"}, key{"key"};
  RDom round, placed;
  Func of_lane{"of_lane"};  ///< (lane, key): its entries with that key, and those with lower ones
  Func of_team{"of_team"};  ///< (team, key): the same for several lanes
  Func before{"before"};
  Func firsts{"firsts"};  ///< (lane, key): the place of its first entry with that key
  Func rank{"rank"};      ///< (entry): among those of its lane and key
  Func order{"order"};
};

/// A counting sort, in which each key looks at every entry. Entries are dealt to lanes in turn, and
/// equal keys keep the order of their lanes: the same on every run, but not that of the entries.
inline CountSort count_sort(const Func& ids, const Expr& count, const Expr& experts) {
  using layouts::cuda::kSortLanes;
  constexpr int kTeam = 32;
  CountSort s;
  const auto key_of = [&](const Expr& entry) {
    return sort_key(ids(clamp(entry, 0, count - 1)), experts);
  };
  const auto one_if = [](const Expr& condition) { return select(condition, 1, 0); };
  s.round = RDom(0, (count + kSortLanes - 1) / kSortLanes, "round");
  const Expr dealt = s.round * kSortLanes + s.lane;
  const Expr dealt_key = select(dealt < count, key_of(dealt), experts + 1);
  s.of_lane(s.lane, s.key) = {0, 0};
  s.of_lane(s.lane, s.key) += Tuple(one_if(dealt_key == s.key), one_if(dealt_key < s.key));

  static_assert(kSortLanes == kTeam * kTeam);
  const RDom other(0, kTeam, "other");
  s.of_team(s.team, s.key) = {0, 0};
  s.of_team(s.team, s.key) += Tuple(s.of_lane(s.team * kTeam + other, s.key));
  const Expr own_team = s.lane / kTeam;
  s.before(s.lane, s.key) +=
      s.of_team(other, s.key)[1] + s.of_team(other, s.key)[0] * one_if(other < own_team) +
      s.of_lane(own_team * kTeam + other, s.key)[0] * one_if(other < s.lane % kTeam);
  s.firsts(s.lane, s.key) = s.before(s.lane, s.key);

  const Var entry("entry");
  const Expr earlier = s.round * kSortLanes + entry % kSortLanes;
  s.rank(entry) += one_if(earlier < entry && key_of(earlier) == key_of(entry));
  s.placed = RDom(0, count, "placed");
  const Expr place = s.firsts(s.placed % kSortLanes, key_of(s.placed)) + s.rank(s.placed);
  s.order(entry) = undef<int32_t>();
  s.order(clamp(place, 0, count - 1)) = s.placed;
  return s;
}

struct MergeRuns {
  Var entry{"entry"}, run{"run"};
  RDom any_run, moved;
  Func ahead{"ahead"};  ///< (entry, run): how many of that run's entries go before it
  Func place{"place"};
  Func out{"merged"};  ///< The keys, and their origins.
};

/// One pass of a stable merge sort: `fan_in` sorted runs of `length` entries become one. Each entry
/// finds its own place, by a search of every run.
inline MergeRuns merge_runs(const Func& keys, const Func& origins, const Expr& count,
                            const Expr& length, const Expr& fan_in) {
  MergeRuns s;
  const Expr first = s.entry - s.entry % (length * fan_in);
  const auto key = [&](const Expr& entry) {
    return keys(unsafe_promise_clamped(entry, 0, count - 1));
  };
  const Expr start = first + s.run * length;
  // Equal keys of earlier runs go first.
  const Expr bound = key(min(s.entry, count - 1)) + select(start <= s.entry, 1, 0);
  const Expr size = clamp(count - start, 0, length);
  binary_search(s.ahead, {s.entry, s.run}, length, [&](const Expr& in_run) {
    return in_run < size && key(min(start + in_run, count - 1)) < bound;
  });
  s.any_run = RDom(0, fan_in, "any_run");
  const Expr in_own_run = s.entry - (first + s.any_run * length);
  s.place(s.entry) = first;
  s.place(s.entry) +=
      select(in_own_run >= 0 && in_own_run < length, in_own_run, s.ahead(s.entry, s.any_run));
  s.moved = RDom(0, count, "moved");
  s.out(s.entry) = {undef<int32_t>(), undef<int32_t>()};
  s.out(clamp(s.place(s.moved), 0, count - 1)) = {keys(s.moved), origins(s.moved)};
  return s;
}

struct ListTiles {
  Var field{"field"}, tile{"tile"};
  RDom group;
  Func tiles{"tiles_of_group"}, found{"found"}, out{"listed_tiles"};
};

/// Cuts each expert's rows into the fewest tiles of at most `height`, of nearly equal multiples of
/// `granule`. The rows with no expert are the last group. A group whose slot is negative is left
/// out, and the list ends in tiles of no rows.
inline ListTiles list_tiles(const Func& ends, const Func& slots, const Expr& experts,
                            const Expr& rows, const Expr& height, const Expr& granule) {
  ListTiles s;
  const auto end_of = [&](const Expr& group) {
    return select(group < 0, 0, group < experts, ends(clamp(group, 0, experts - 1)), rows);
  };
  const Var any("any_group");
  s.tiles(any) = select(slots(any) < 0, 0, (end_of(any) - end_of(any - 1) + (height - 1)) / height);
  // The tiles so far, the groups that end before this tile, and their tiles.
  s.group = RDom(0, experts + 1, "group");
  s.found(s.tile) = Tuple(0, 0, 0);
  const Expr passed = s.found(s.tile)[0] + s.tiles(s.group);
  const Expr is_before = passed <= s.tile;
  s.found(s.tile) = Tuple(passed, select(is_before, s.group + 1, s.found(s.tile)[1]),
                          select(is_before, passed, s.found(s.tile)[2]));

  const Expr group = clamp(s.found(s.tile)[1], 0, experts);
  const Expr count = end_of(group) - end_of(group - 1);
  const Expr granules = (count + (granule - 1)) / granule;
  const Expr pieces = max(s.tiles(group), 1);
  const auto start_of = [&](const Expr& piece) {
    return min((piece * (granules / pieces) + min(piece, granules % pieces)) * granule, count);
  };
  const Expr piece = s.tile - s.found(s.tile)[2];
  const Expr is_gap = s.found(s.tile)[1] > experts;
  s.out(s.field, s.tile) =
      mux(s.field, {group, slots(group), select(is_gap, 0, end_of(group - 1) + start_of(piece)),
                    select(is_gap, 0, start_of(piece + 1) - start_of(piece))});
  return s;
}

/// A stage that is made from a sum at each of its points.
struct Tally {
  Func sum, out;

  explicit Tally(const std::string& name) : sum(name + "_sum"), out(name) {}
};

struct PlanParameters {
  Expr assignments, experts;
  /// Experts go in chunks, so that a running sum is two short ones. chunks <= chunk_size.
  Expr chunk_size, chunks;
  Expr pad_to;
  Expr capacity;  ///< -1 for none.
};

struct PlanRows {
  Func counts{"asked"};          ///< (expert)
  Tally totals{"chunk_totals"};  ///< (chunk): the rows of its experts
  Tally ends{"group_ends"};      ///< (expert)
  RDom position;
  Func rows{"rows"};  ///< (assignment): its row, or -1
};

/// Gives sorted assignments their rows, once each group is padded or cut.
inline PlanRows plan_rows(const Func& keys, const Func& order, const Func& sorted_ends,
                          const PlanParameters& p) {
  PlanRows s;
  const Var expert("expert");
  const Var chunk("chunk");
  const auto start = [&](const Expr& e) { return start_of(sorted_ends, p.experts, e); };
  const auto count = [&](const Expr& e) { return start(e + 1) - start(e); };
  const auto rows_of = [&](const Expr& e) {
    return select(p.capacity >= 0, p.capacity, (count(e) + p.pad_to - 1) / p.pad_to * p.pad_to);
  };
  s.counts(expert) = count(expert);

  const RDom member(0, p.chunk_size, "member");
  const auto rows_up_to = [&](const Expr& in_chunk, const Expr& last) {
    const Expr other = in_chunk * p.chunk_size + member;
    return select(other <= last, rows_of(other), 0);
  };
  s.totals.sum(chunk) += rows_up_to(chunk, p.experts - 1);
  s.totals.out(chunk) = s.totals.sum(chunk);
  const Expr own_chunk = expert / p.chunk_size;
  const Expr earlier = select(member < own_chunk, s.totals.out(min(member, p.chunks - 1)), 0);
  s.ends.sum(expert) += earlier + rows_up_to(own_chunk, expert);
  s.ends.out(expert) = s.ends.sum(expert);

  s.position = RDom(0, p.assignments, "position");
  const Expr own = clamp(keys(s.position), 0, p.experts - 1);
  const Expr rank = s.position - start(own);
  s.rows(Var("assignment")) = undef<int32_t>();
  s.rows(clamp(order(s.position), 0, p.assignments - 1)) = select(
      keys(s.position) == own && rank < rows_of(own), s.ends.out(own) - rows_of(own) + rank, -1);
  return s;
}

}  // namespace halmoe::algorithms
