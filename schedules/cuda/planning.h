// Planning is bound by latency: every stage gives each of its points a thread.
#pragma once

#include "generators/algorithms/gpu/sorting.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

/// A thread for each point of a scatter's domain. No two write one entry, unless either will do.
inline void thread_each_write(Func& out, const RVar& point, int threads = kBlockThreads) {
  out.update().allow_race_conditions().gpu_tile(point, RVar("block"), RVar("thread"), threads,
                                                TailStrategy::GuardWithIf);
}

/// A block takes a key, and then a thread takes an entry.
inline void count_sort(algorithms::CountSort& s) {
  constexpr int kLoadsInFlight = 8;
  s.firsts.compute_root().bound(s.lane, 0, kSortLanes).gpu_threads(s.lane).gpu_blocks(s.key);
  const auto through_shared = [&](Func sum, const Var& thread) {
    sum.compute_at(sum.in().compute_at(s.firsts, s.key).gpu_threads(thread), thread);
  };
  through_shared(s.of_lane, s.lane);
  through_shared(s.of_team, s.team);
  s.before.compute_at(s.firsts, s.lane);
  thread_each_write(s.order, s.placed);
  s.rank.compute_at(s.order, RVar("thread"));
  for (Func sum : {s.of_lane, s.of_team, s.before, s.rank}) {
    sum.update().unroll(sum.rvars()[0], kLoadsInFlight);
  }
}

/// A block places a warp's worth of adjacent entries, whose searches read much the same keys. Each
/// of its warps searches a share of the runs.
inline void merge_runs(algorithms::MergeRuns& s) {
  const Var share("share");
  const RVar in_granule("in_granule");
  thread_each_write(s.out, s.moved, kWarp);
  s.place.compute_at(s.out, RVar("thread"));
  Stage total = s.place.update().split(s.any_run, s.any_run, in_granule, kMergeGranule);
  Func of_share = total.rfactor(in_granule, share);
  s.place.update().unroll(in_granule);
  Func shared = of_share.in().compute_at(s.out, RVar("block"));
  shared.bound_extent(s.entry, kWarp).gpu_threads(s.entry, share);
  of_share.compute_at(shared, s.entry);
  s.ahead.compute_at(of_share, s.any_run);
}

inline void list_tiles(algorithms::ListTiles& s, bool is_staged) {
  constexpr int kLoadsInFlight = 16;
  constexpr int kThreads = 160;
  const Loops loops;
  thread_each(s.out.bound(s.field, 0, kListedFields).unroll(s.field), {s.tile}, {s.field},
              kThreads);
  s.found.compute_at(s.out, loops.thread);
  if (!is_staged) return;
  s.found.update().unroll(s.group, kLoadsInFlight);
  const Var group = s.tiles.args().front();
  s.tiles.compute_at(s.out, loops.block)
      .split(group, group, loops.thread, kThreads, TailStrategy::GuardWithIf)
      .reorder(group, loops.thread)
      .gpu_threads(loops.thread);
}

inline void plan_rows(algorithms::PlanRows& s) {
  constexpr int kLoadsInFlight = 4;
  thread_each(s.counts, s.counts.args());
  for (algorithms::Tally* tally : {&s.totals, &s.ends}) {
    thread_each(tally->out.compute_root(), tally->out.args(), {}, 4 * kWarp);
    tally->sum.compute_at(tally->out, Loops().thread);
    tally->sum.update().unroll(tally->sum.rvars()[0], kLoadsInFlight);
  }
  thread_each_write(s.rows, s.position);
}

inline void invert(algorithms::Invert& s) {
  thread_each(s.out, s.out.args());
  thread_each_write(s.out, s.position);
}

inline void find_groups(algorithms::FindGroups& s) {
  thread_each(s.out, s.out.args());
  s.passed.compute_at(s.out, Loops().thread);
}

}  // namespace halmoe::schedules::cuda
