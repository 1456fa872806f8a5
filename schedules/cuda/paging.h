// A cache of experts. Its directory is bound by latency, and its copies by the link to the host.
#pragma once

#include "generators/algorithms/gpu/paging.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

/// One block, so that its barriers order every read of the directory before every write.
inline void update_directory(algorithms::UpdateDirectory& s) {
  const Loops loops;
  const Var pass("pass");
  const auto by_threads = [&](Func& stage) {
    stage
        .split(s.index, pass, loops.thread, layouts::cuda::kDirectoryThreads,
               TailStrategy::GuardWithIf)
        .reorder(pass, loops.thread)
        .gpu_threads(loops.thread);
  };
  by_threads(s.out.bound(s.field, 0, layouts::cuda::kDirectoryFields)
                 .reorder(s.field, s.index)
                 .unroll(s.field));
  s.out.split(Var::outermost(), Var::outermost(), loops.block, 1).gpu_blocks(loops.block);
  for (Func* stage : {&s.before, &s.firsts, &s.orders})
    by_threads(stage->compute_at(s.out, loops.block).store_in(MemoryType::GPUShared));
  const RVar passes("passes");
  const RVar thread("thread");
  declare_disjoint(s.victims);
  s.victims.compute_at(s.out, loops.block)
      .store_in(MemoryType::GPUShared)
      .update()
      .split(s.evicted, passes, thread, layouts::cuda::kDirectoryThreads, TailStrategy::GuardWithIf)
      .reorder(passes, thread)
      .gpu_threads(thread);
  for (auto& [sum, stage] : s.sums) sum.compute_at(stage, pass).update().unroll(sum.rvars()[0]);
}

inline void place_misses(algorithms::PlaceMisses& s) {
  constexpr int kLoadsInFlight = 8;
  thread_each(s.out.bound(s.field, 0, 2).unroll(s.field), {s.index}, {s.field}, kWarp);
  thread_each(s.counts, {s.index}, {}, kWarp);
  s.tally.compute_at(s.out, Loops().thread);
  s.total.compute_at(s.counts, Loops().thread);
  for (Func sum : {s.tally, s.total}) sum.update().unroll(sum.rvars()[0], kLoadsInFlight);
}

/// Few blocks keep the link full, and leave the other multiprocessors to the products.
inline void copy_pages(algorithms::CopyPages& s) {
  constexpr int kBlocks = 64;
  constexpr int kThreads = 256;
  const RVar thread("thread");
  const RVar block("block");
  const RVar pass("pass");
  declare_disjoint(s.out);
  s.out.update()
      .split(s.copied.y, pass, thread, kBlocks * kThreads, TailStrategy::GuardWithIf)
      .split(thread, block, thread, kThreads)
      .reorder(s.copied.x, pass, s.copied.z, thread, block)
      .vectorize(s.copied.x)
      .gpu_threads(thread)
      .gpu_blocks(block);
}

}  // namespace halmoe::schedules::cuda
