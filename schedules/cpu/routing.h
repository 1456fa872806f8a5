// Routing is bound by memory. Cores take blocks of rows, and vectors run along a row. Rows lie
// scattered, so one alone keeps too few reads in flight: each kernel walks kStreams rows side by
// side, a line or two at a time.
#pragma once

#include "generators/algorithms/routing.h"
#include "schedules/cpu/prefetch.h"

namespace halmoe::schedules::cpu {

/// Splits `row` into parallel tasks, and those into `band`s of `band_rows`.
inline void split_rows(Func& out, const Var& row, const Var& band, const Expr& band_rows,
                       const Expr& task_rows) {
  const Var task("task");
  out.split(row, band, row, band_rows, TailStrategy::GuardWithIf)
      .split(band, task, band, max(task_rows / band_rows, 1), TailStrategy::GuardWithIf)
      .parallel(task)
      .never_partition_all();
}

inline void gather(algorithms::Gather& s) {
  const OutputImageParam out = s.out.output_buffer();
  const Expr width = out.dim(0).extent();
  const int line = line_elements(out);
  const Var band("band");
  const Var tile("tile");
  // A row is two streams, one read and one written.
  constexpr int kRows = kStreams / 2;
  split_rows(s.out, s.row, band, kRows, rows_per_task(width, 2 * out.type().bytes()));
  for (const Expr& weighting : {s.is_weighted, !s.is_weighted}) {
    for (const int columns : {2 * line, line}) {
      s.out.specialize(weighting && width >= columns)
          .split(s.column, tile, s.column, columns, TailStrategy::ShiftInwards)
          .reorder(s.column, s.row, tile)
          .vectorize(s.column);
    }
  }
  s.token.compute_at(s.out, band).bound_storage(s.row, kRows);
}

/// A column tile's sums stay in registers while the token's rows stream past.
inline void scatter(algorithms::Scatter& s, const ImageParam& routed, const Expr& top_k,
                    const Prefetcher& prefetch) {
  const Expr width = s.out.output_buffer().dim(0).extent();
  const int line = line_elements(routed);
  const Var band("band");
  const Var tile("tile");
  split_rows(s.out, s.token, band, max(kStreams / max(top_k, 1), 1),
             rows_per_task(width, cast<int64_t>(top_k) * routed.type().bytes() + 4));
  s.out.specialize(width >= line)
      .split(s.column, tile, s.column, line, TailStrategy::ShiftInwards)
      .reorder(s.column, s.token, tile)
      .vectorize(s.column);
  s.out.split(s.column, tile, s.column, 1).reorder(s.column, s.token, tile);
  s.sum.compute_at(s.out, s.token).vectorize(s.column);
  s.sum.update().reorder(s.column, s.slot).vectorize(s.column);
  prefetch.ahead(routed, kShortStreamLead);
}

/// Each dot product keeps a line's worth of float32 partial sums, carried across column tiles.
inline void scatter_wgrad(algorithms::ScatterWgrad& s, const ImageParam& routed,
                          const Prefetcher& prefetch) {
  const Var band("band");
  const Var lane("lane");
  const RVar tile("tile");
  const RVar within("within");
  split_rows(s.out, s.assignment, band, kStreams,
             rows_per_task(routed.dim(0).extent(), routed.type().bytes()));
  Func partial =
      s.dot.update().split(s.column, tile, within, line_elements(routed)).rfactor(within, lane);
  s.token.compute_at(s.out, band).bound_storage(s.assignment, kStreams);
  s.dot.compute_at(s.out, s.assignment);
  partial.compute_at(s.out, band)
      .reorder_storage(lane, s.assignment)
      .bound_storage(s.assignment, kStreams)
      .vectorize(lane);
  partial.update().reorder(lane, s.assignment, tile).vectorize(lane);
  s.dot.update().atomic().vectorize(within);
  prefetch.ahead(routed, kShortStreamLead);
}

}  // namespace halmoe::schedules::cpu
