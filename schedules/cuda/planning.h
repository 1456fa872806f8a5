// Planning is bound by latency: every stage gives each of its points a thread.
#pragma once

#include "generators/algorithms/sorting.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

/// A thread for each point of a scatter's domain. No two write one entry, unless either will do.
inline void thread_each_write(Func& out, const RVar& point, int threads = kBlockThreads) {
  out.update().allow_race_conditions().gpu_tile(point, RVar("block"), RVar("thread"), threads,
                                                TailStrategy::GuardWithIf);
}

/// A thread searches several runs at once, so that their loads overlap.
inline void merge_runs(algorithms::MergeRuns& s) {
  const RVar in_flight("in_flight");
  thread_each_write(s.out, s.moved, 2 * kWarp);
  s.place.compute_at(s.out, RVar("thread"));
  s.place.update().split(s.any_run, s.any_run, in_flight, kMergeGranule).unroll(in_flight);
  s.ahead.compute_at(s.place, s.any_run).bound_extent(s.run, kMergeGranule).unroll(s.run);
  s.ahead.update().reorder(s.run, s.ahead.rvars()[0]).unroll(s.run);
}

inline void list_tiles(algorithms::ListTiles& s) {
  thread_each(s.out.bound(s.field, 0, kTileFields).unroll(s.field), {s.slot}, {s.field}, kWarp);
  s.group.compute_at(s.out, Loops().thread);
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
