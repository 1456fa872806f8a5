// Planning is bound by latency: every stage gives each of its points a thread.
#pragma once

#include "generators/algorithms/planning.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

inline void sort(algorithms::Sort& s) {
  constexpr int kLoadsInFlight = 16;
  for (algorithms::Tally* tally : {&s.histogram, &s.earlier, &s.counts, &s.ends, &s.rows}) {
    thread_each(tally->out.compute_root(), tally->out.args(), {}, 4 * kWarp);
    tally->sum.compute_at(tally->out, Loops().thread);
    tally->sum.update().unroll(tally->sum.rvars()[0], kLoadsInFlight);
  }
}

inline void invert(algorithms::Invert& s) {
  const RVar block("block");
  const RVar thread("thread");
  thread_each(s.out, s.out.args());
  // Two writes meet only in the spare entry or where the map repeats, and then either will do.
  s.out.update().allow_race_conditions().gpu_tile(s.position, block, thread, kBlockThreads,
                                                  TailStrategy::GuardWithIf);
}

inline void find_groups(algorithms::FindGroups& s) {
  thread_each(s.out, s.out.args());
  s.passed.compute_at(s.out, Loops().thread);
}

}  // namespace halmoe::schedules::cuda
