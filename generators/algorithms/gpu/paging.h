// A cache of experts whose directory lives on the device. No id is trusted: a bad one picks
// nothing.
#pragma once

#include "generators/algorithms/gpu/work.h"
#include "layouts/directory.h"

namespace halmoe::algorithms {

inline Expr count_of(const Expr& condition) {
  return select(condition, 1, 0);
}

/// An index is both an expert and a row of the call. Stages are in their order.
struct UpdateDirectory {
  Var index{"index"}, field{"field"};
  Func before{"before"};  ///< The lasting fields, read before any is written, and the row's pick.
  Func firsts{"firsts"};  ///< The first rows with the expert and with the pick, a key, a kind, and
                          ///< whether any misses.
  Func orders{"orders"};  ///< Places among the victims and among the misses, and the totals.
  Func victims{"victims"};  ///< (place): the slot that the miss in that place takes.
  Func out{"directory"};    ///< (index, field)
  RDom evicted;             ///< The experts, each of which writes its place of `victims`.
  /// What one thread sums for its own point, and the stage that it is for.
  std::vector<std::pair<Func, Func>> sums;
};

/// The directory after a call that has no more rows than the cache has slots. Its misses take the
/// slots of the lowest scores among the experts that it does not pick. A call that `is_early` only
/// fetches for a later one: it changes no score, and what it fetches is then no hit.
inline UpdateDirectory update_directory(const Func& table, const Expr& experts, const Func& ids,
                                        const Expr& rows, const Expr& is_early) {
  using namespace layouts::cuda;
  UpdateDirectory s;
  const Var& i = s.index;
  // Whole batches, whose loads do not wait for each other. The further rows pick nothing.
  const auto batches = [](const Expr& count) {
    const RDom all({{0, kDirectoryBatch}, {0, pieces_of(count, kDirectoryBatch)}}, "other");
    return all.y * kDirectoryBatch + all.x;
  };
  const auto sum_for = [&](const Func& stage, const std::string& name, const Tuple& start) {
    Func sum(name);
    sum(i) = start;
    s.sums.emplace_back(sum, stage);
    return sum;
  };
  const auto any = [&](const Expr& index) { return clamp(index, 0, experts - 1); };

  // Narrow, so that the largest directory fits in shared memory.
  const auto byte = [](const Expr& value) { return cast<uint8_t>(value); };
  const auto half = [](const Expr& value) { return cast<int16_t>(value); };
  const auto wide = [](const Expr& value) { return cast<int32_t>(value); };

  const Expr given = entries_below(ids, experts)(clamp(i, 0, rows - 1));
  static_assert((kPickScore + 1) * kScoreCalls <= std::numeric_limits<uint16_t>::max());
  s.before(i) = Tuple(half(table(i, kExpertSlot)), cast<uint16_t>(table(i, kExpertScore)),
                      byte(table(i, kExpertIsEarly)), half(select(i < rows, given, -1)),
                      table(i, kCacheCounts));
  const auto old_slot = [&](const Expr& expert) { return wide(s.before(expert)[0]); };
  const auto was_early = [&](const Expr& expert) { return s.before(expert)[2] != 0; };
  const auto pick = [&](const Expr& row) { return wide(s.before(row)[3]); };
  const Expr score = wide(s.before(i)[1]);

  const Expr row = batches(rows);
  Func first = sum_for(s.firsts, "first", {rows, rows, 0});
  first(i) = Tuple(min(first(i)[0], select(pick(row) == i, row, rows)),
                   min(first(i)[1], select(pick(row) == pick(i), row, rows)),
                   first(i)[2] | select(pick(row) >= 0, old_slot(any(pick(row))), 0));
  constexpr int kKept = std::numeric_limits<int32_t>::max();
  enum Kind : uint8_t { kUncounted, kMiss, kHit };
  const Expr own = any(pick(i));
  s.firsts(i) =
      Tuple(byte(first(i)[0]), byte(first(i)[1]),
            select(first(i)[0] < rows || old_slot(i) < 0, kKept, score * kMostPagedExperts + i),
            byte(select(pick(i) < 0 || first(i)[1] != i, kUncounted, old_slot(own) < 0, kMiss,
                        is_early || was_early(own), kUncounted, kHit)),
            first(i)[2] < 0);
  const auto key = [&](const Expr& expert) { return s.firsts(expert)[2]; };
  const auto is = [&](const Expr& of_row, Kind kind) { return s.firsts(of_row)[3] == kind; };

  Func kinds = sum_for(s.orders, "kinds", {0, 0, 0});
  kinds(i) += Tuple(count_of(is(row, kMiss) && row < wide(s.firsts(i)[1])), count_of(is(row, kHit)),
                    count_of(is(row, kMiss)));
  // The sum over all experts is the slow one, and a call that only hits skips it.
  Func lower = sum_for(s.orders, "lower", Tuple(Expr(0)));
  lower(i) += count_of(key(batches(experts)) < key(i));
  const Expr may_go = s.firsts(i)[4] && key(i) != kKept;
  s.orders(i) = Tuple(byte(select(may_go, min(lower(i), kMostFetchedRows), kMostFetchedRows)),
                      byte(kinds(i)[0]), byte(kinds(i)[1]), byte(kinds(i)[2]));
  const auto order = [&](const Expr& expert) { return s.orders(expert)[0]; };

  // Places differ, but for the last, which no miss has.
  s.evicted = RDom(0, experts, "evicted");
  s.victims(i) = undef<int16_t>();
  s.victims(wide(order(s.evicted))) = half(old_slot(s.evicted));
  const auto slot_of_row = [&](const Expr& of_row) {
    const Expr held = old_slot(any(pick(of_row)));
    return select(pick(of_row) < 0, 0, held >= 0, held, wide(s.victims(wide(s.orders(of_row)[1]))));
  };

  const Expr hits = s.orders(i)[2];
  const Expr misses = s.orders(i)[3];
  const Expr low = clamp(i, 0, 3) / 2 * 2;
  const Expr count = cast<uint64_t>(cast<uint32_t>(s.before(low)[4])) +
                     (cast<uint64_t>(s.before(low + 1)[4]) << 32) +
                     cast<uint64_t>(select(low == 0, hits, misses));
  const Expr is_picked = wide(s.firsts(i)[0]) < rows;
  std::vector<Expr> fields(kDirectoryFields);
  fields[kCacheCounts] = cast<int32_t>(count >> cast<uint64_t>(i % 2 * 32));
  fields[kExpertSlot] =
      select(is_picked, slot_of_row(any(wide(s.firsts(i)[0]))), order(i) < misses, -1, old_slot(i));
  fields[kExpertScore] =
      select(is_early, score, score - score / kScoreCalls + select(is_picked, kPickScore, 0));
  fields[kExpertIsEarly] = count_of(is_early && (was_early(i) || (is_picked && old_slot(i) < 0)));
  fields[kRowSlot] = slot_of_row(i);
  fields[kRowFetch] = select(is(i, kMiss), pick(i), -1);
  s.out(i, s.field) = mux(s.field, fields);
  return s;
}

struct PlaceMisses {
  Var index{"index"}, field{"field"};
  Func tally{"tally"}, total{"total"};
  Func out{"placed"};  ///< (index, field)
  Func counts{"new_counts"};
};

/// For a call that leaves the cache as it is. Field 0 is by expert: its slot, or past the last
/// slot, its number among the misses. Field 1 is by that number: the expert, or -1.
inline PlaceMisses place_misses(const Func& slot_of, const Expr& experts, const Expr& slots,
                                const Func& ends, const Func& counts) {
  PlaceMisses s;
  const Var& i = s.index;
  const RDom other(0, experts, "other");
  const Expr is_picked = ends(other) > start_of(ends, experts, other);
  const Expr is_miss = is_picked && slot_of(other) < 0;
  // The misses so far, those before expert i, and miss number i.
  s.tally(i) = Tuple(0, 0, -1);
  const Expr so_far = s.tally(i)[0];
  s.tally(i) = Tuple(so_far + count_of(is_miss), select(other == i, so_far, s.tally(i)[1]),
                     select(is_miss && so_far == i, other, s.tally(i)[2]));
  s.out(i, s.field) =
      select(s.field == 1, s.tally(i)[2], slot_of(i) >= 0, slot_of(i), slots + s.tally(i)[1]);
  s.total(i) += count_of(select(i == 0, is_picked && !is_miss, is_miss));
  s.counts(i) = counts(i) + s.total(i);
  return s;
}

struct CopyPages {
  RDom copied;  ///< (word, vector, entry)
  Func out{"pages"};
};

/// out(word, slot of entry) = from(word, expert of entry), for each entry that has an expert.
inline CopyPages copy_pages(const Func& from, const Expr& vectors,
                            const std::function<Expr(const Expr&)>& expert_of, const Func& slot_of,
                            const Expr& entries) {
  CopyPages s;
  RDom& at = s.copied = RDom({{0, 4}, {0, vectors}, {0, entries}}, "copied");
  const Expr expert = expert_of(at.z);
  at.where(expert >= 0);
  s.out(Var("word"), Var("slot")) = undef<uint32_t>();
  s.out(at.y * 4 + at.x, any_index(slot_of(at.z))) = from(at.y * 4 + at.x, any_index(expert));
  return s;
}

}  // namespace halmoe::algorithms
