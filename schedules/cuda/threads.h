// How pure loops map to blocks and threads. Blocks are numbered along the grid's first axis alone,
// because the other two stop at 65,535.
#pragma once

#include <span>

#include "schedules/passes/cuda.h"

namespace halmoe::schedules::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;

/// Halide tells loops apart by name, so these serve every stage.
struct Loops {
  Var block{"block"}, thread{"thread"}, thread_row{"thread_row"}, lane{"lane"};
};

/// Makes `loops`, the fastest first, the grid.
inline void as_grid(Stage stage, const std::vector<VarOrRVar>& loops) {
  const Var block = Loops().block;
  stage.reorder(loops).rename(loops.front(), block);
  for (const VarOrRVar& outer : std::span(loops).subspan(1)) stage.fuse(block, outer, block);
  stage.gpu_blocks(block);
}

/// One thread for each point. `inner` loops stay inside the thread.
inline void thread_each(Stage stage, const std::vector<Var>& points,
                        std::vector<VarOrRVar> inner = {}, int threads = kBlockThreads) {
  const Var thread = Loops().thread;
  stage.split(points.front(), points.front(), thread, threads, TailStrategy::GuardWithIf);
  inner.emplace_back(thread);
  inner.insert(inner.end(), points.begin(), points.end());
  stage.reorder(inner).gpu_threads(thread);
  as_grid(stage, {points.begin(), points.end()});
}

/// A block's share of a matrix: `across` adjacent vectors of some rows.
struct RowTile {
  int across = kWarp;
  int threads = kBlockThreads;
  int rows_per_thread = 1;
};

/// `column` and `row` are left counting blocks.
inline void tile_rows(Stage stage, const Var& column, const Var& row, int lanes,
                      const RowTile& tile = {}) {
  const Loops loops;
  const Var own_row("own_row");
  stage.split(column, column, loops.lane, lanes, TailStrategy::RoundUp)
      .split(row, row, own_row, tile.rows_per_thread, TailStrategy::GuardWithIf)
      .reorder(own_row, column)
      .tile(column, row, loops.thread, loops.thread_row, tile.across, tile.threads / tile.across,
            TailStrategy::GuardWithIf)
      .vectorize(loops.lane)
      .gpu_threads(loops.thread, loops.thread_row);
}

}  // namespace halmoe::schedules::cuda
