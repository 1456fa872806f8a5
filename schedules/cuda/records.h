// The kernels on records that use no tensor cores.
#pragma once

#include "generators/algorithms/records/gains.h"
#include "generators/algorithms/records/pack.h"
#include "schedules/cuda/threads.h"

namespace halmoe::schedules::cuda {

namespace records = algorithms::records;

/// A thread for each point of an update's four axes. A block has some rows of one step.
inline void thread_each_of_record(Func& out, int update, const RDom& at) {
  constexpr int kRows = 8;
  const RVar thread("thread");
  const RVar thread_row("thread_row");
  const RVar block("block");
  declare_disjoint(out, update);
  out.update(update)
      .fuse(at.x, at.y, thread)
      .split(at.z, block, thread_row, kRows, TailStrategy::GuardWithIf)
      .fuse(block, at.w, block)
      .gpu_threads(thread, thread_row)
      .gpu_blocks(block);
}

inline void pack_records(records::PackRecords& s) {
  thread_each_of_record(s.words, 0, s.of_codes);
  s.gathered.compute_at(s.words, RVar("thread"));
  for (int i = 0; i < std::ssize(s.of_bytes); ++i) thread_each_of_record(s.bytes, i, s.of_bytes[i]);
}

inline void column_factors(records::ColumnFactors& s) {
  thread_each(s.out, s.out.args(), {}, kWarp);
  s.has_nan.compute_at(s.out, Loops().thread);
}

inline void column_gains(records::ColumnGains& s) {
  thread_each(s.out, s.out.args(), {}, kWarp);
  s.bound.compute_at(s.out, Loops().thread);
}

inline void reorder_depths(const Func& out) {
  constexpr int kLanes = kVectorBytes / 4;
  const std::vector<Var> axes = out.args();
  tile_rows(out, axes[0], axes[1], kLanes, {.across = kRecordDepth / kLanes});
  as_grid(out, {axes[0], axes[1]});
}

inline void widen_records(records::WidenRecords& s, int lanes) {
  // Finding its place takes a thread twice the instructions that a vector does.
  constexpr int kRowsPerThread = 8;
  tile_rows(s.out, s.depth, s.row, lanes,
            {.across = kRecordDepth / lanes, .rows_per_thread = kRowsPerThread});
  as_grid(s.out, {s.depth, s.row, s.expert});
  s.values.compute_at(s.out, Var("own_row")).unroll(s.depth);
}

inline void exact_matmul(records::ExactMatmul& s, bool has_grid) {
  const RDom& at = s.stored;
  declare_disjoint(s.out);
  s.out.update().reorder(at.y, at.x, at.z).gpu_threads(at.x).gpu_blocks(at.z);
  Func shared = s.partial.in().compute_at(s.out, at.z);
  shared.bound(s.row, 0, kExactTileRows).unroll(s.column).unroll(s.row).gpu_threads(s.thread);
  s.partial.compute_at(shared, s.thread).unroll(s.column).unroll(s.row);
  s.partial.update()
      .reorder(s.column, s.term.x, s.row, s.term.y, s.term.z, s.term.w)
      .unroll(s.column)
      .unroll(s.term.x)
      .unroll(s.row);
  s.weights.compute_at(s.partial, has_grid ? s.term.z : s.term.y).unroll(s.column).unroll(s.half);
  if (has_grid) {  // An octet's weights share their look-up.
    s.weights.unroll(s.pair);
    s.partial.update().unroll(s.term.y);
  }
  s.factors.compute_at(s.partial, s.term.z).unroll(s.column);
}

}  // namespace halmoe::schedules::cuda
