// A cache of experts whose directory lives on the device. No id is trusted: a bad one picks
// nothing.
#pragma once

#include "generators/algorithms/work.h"
#include "layouts/directory.h"

namespace halmoe::algorithms {

using Directory = layouts::cuda::Directory<Expr>;

inline Expr count_of(const Expr& condition) {
  return select(condition, 1, 0);
}

/// Every sum is over a call's rows, which are few. Stages are in their order.
struct UpdateDirectory {
  static constexpr int kBatch = 8;

  Var index{"index"};
  Func before{
      "before"};  ///< The directory's lasting words, read before any is written, and the picks.
  Func picks{"picks"};    ///< (row): its expert, or -1
  Func firsts{"firsts"};  ///< (row): the first row with its expert, and that expert's rank
  /// (row): the experts and the misses that come first in earlier rows, and the hits of lower rank
  Func ahead{"ahead"};
  Func slot{"slot"};  ///< (row)
  Func out{"directory"};
  std::vector<Func> sums;  ///< Those that one thread makes for its own point.
};

/// The directory after a call that has no more rows than the cache has slots. Its experts take the
/// highest ranks, and its misses the slots of the lowest that it does not pick.
inline UpdateDirectory update_directory(const Func& words, const Directory& at, const Func& ids,
                                        const Expr& rows) {
  UpdateDirectory s;
  const Var& i = s.index;
  // Whole batches, whose loads do not wait for each other. The further rows pick nothing.
  const RDom other(0, pieces_of(rows, UpdateDirectory::kBatch) * UpdateDirectory::kBatch, "other");
  const auto sum = [&](const std::string& name, const Tuple& terms) {
    Func& total = s.sums.emplace_back(name);
    total(i) = Tuple(std::vector<Expr>(terms.size(), 0));
    total(i) += terms;
    return total;
  };
  const auto row = [&](const Expr& any) { return clamp(any, 0, rows - 1); };
  const Expr own_row = i - at.row_slots();
  const Expr pick = select(own_row < rows, entries_below(ids, at.experts)(row(own_row)), -1);
  s.before(i) = select(own_row < 0, words(clamp(i, 0, at.row_slots() - 1)), pick);
  const auto rank_of = [&](const Expr& expert) {
    return s.before(at.ranks() + clamp(expert, 0, at.experts - 1));
  };
  const auto slot_at = [&](const Expr& rank) {
    return s.before(at.slots_by_rank() + clamp(rank, 0, at.slots - 1));
  };
  s.picks(i) = s.before(at.row_slots() + i);

  Func& first = s.sums.emplace_back("first");
  first(i) = i;
  first(i) = select(s.picks(other) == s.picks(i), min(first(i), other), first(i));
  s.firsts(i) = Tuple(select(s.picks(i) < 0, -1, first(i)), rank_of(s.picks(i)));
  const Expr is_new = s.firsts(other)[0] == other;
  const Expr its_rank = s.firsts(other)[1];
  const Expr is_hit = is_new && its_rank >= 0;
  const Expr is_miss = is_new && its_rank < 0;
  const Expr is_earlier = other < s.firsts(i)[0];
  const Func ahead =
      sum("count_ahead", {count_of(is_new && is_earlier), count_of(is_miss && is_earlier),
                          count_of(is_hit && its_rank < s.firsts(i)[1])});
  s.ahead(i) = ahead(i);
  // The nth rank that no hit has lies as many further on as there are hits with at most n such
  // below.
  const auto is_skipped_by = [&](const Expr& n) {
    return count_of(is_hit && its_rank - s.ahead(other)[2] <= n);
  };
  Func& victim = s.sums.emplace_back("victim");
  victim(i) = s.ahead(i)[1];
  victim(i) += is_skipped_by(s.ahead(i)[1]);
  s.slot(i) = slot_at(select(s.firsts(i)[1] >= 0, s.firsts(i)[1], victim(i)));

  const Func totals = sum("totals", {count_of(is_hit), count_of(is_miss)});
  const Expr misses = totals(i)[1];
  const Expr kept = at.slots - totals(i)[0] - misses;
  const Expr expert = i - at.ranks();
  const Expr rank = i - at.slots_by_rank();
  const Func found =
      sum("found", {select(is_new && s.picks(other) == expert, s.ahead(other)[0] + 1, 0),
                    count_of(is_hit && its_rank < rank_of(expert)),
                    select(is_new && s.ahead(other)[0] == rank - kept, s.slot(other), 0),
                    is_skipped_by(rank + misses)});
  const Expr new_rank = select(found(i)[0] > 0, kept + found(i)[0] - 1,
                               max(rank_of(expert) - found(i)[1] - misses, -1));
  const Expr new_slot = select(rank >= kept, found(i)[2], slot_at(rank + misses + found(i)[3]));
  const Expr low = clamp(i, 0, Directory::kCountWords - 1) / 2 * 2;
  const Expr count = cast<uint64_t>(cast<uint32_t>(s.before(low))) +
                     (cast<uint64_t>(s.before(low + 1)) << 32) +
                     cast<uint64_t>(select(low == 0, totals(i)[0], misses));
  const Expr fetching = row(i - at.row_fetches());
  const Expr is_fetched = s.firsts(fetching)[0] == fetching && s.firsts(fetching)[1] < 0;
  s.out(i) = select(i < at.ranks(), cast<int32_t>(count >> cast<uint64_t>(i % 2 * 32)),  //
                    i < at.slots_by_rank(), new_rank,                                    //
                    i < at.row_slots(), new_slot,                                        //
                    i < at.row_fetches(), s.slot(row(i - at.row_slots())),               //
                    select(is_fetched, s.picks(fetching), -1));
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
inline PlaceMisses place_misses(const Func& words, const Directory& at, const Func& ends,
                                const Func& counts) {
  PlaceMisses s;
  const Var& i = s.index;
  const RDom other(0, at.experts, "other");
  const Expr is_picked = ends(other) > start_of(ends, at.experts, other);
  const Expr is_miss = is_picked && words(at.ranks() + other) < 0;
  // The misses so far, those before expert i, and miss number i.
  s.tally(i) = Tuple(0, 0, -1);
  const Expr so_far = s.tally(i)[0];
  s.tally(i) = Tuple(so_far + count_of(is_miss), select(other == i, so_far, s.tally(i)[1]),
                     select(is_miss && so_far == i, other, s.tally(i)[2]));
  const Expr rank = words(at.ranks() + i);
  const Expr slot = words(min(at.slots_by_rank() + clamp(rank, 0, at.slots), at.words() - 1));
  s.out(i, s.field) =
      select(s.field == 1, s.tally(i)[2], rank >= 0, slot, at.slots + s.tally(i)[1]);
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
