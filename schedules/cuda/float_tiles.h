// A block widens each step's operands into shared memory. Several blocks share a multiprocessor, so
// some multiply while others load.
#pragma once

#include "generators/algorithms/gpu/float_tiles.h"
#include "schedules/cuda/threads.h"
#include "schedules/passes/gpu/private_registers.h"
#include "schedules/passes/gpu/shorten_loop.h"

namespace halmoe::schedules::cuda {

/// Adjacent threads load adjacent depths of an operand that `is_along_depth`, the left or the
/// right, and otherwise adjacent rows or columns.
inline void float_tiles(algorithms::FloatTiles& s, std::array<bool, 2> is_along_depth,
                        Pipeline pipeline) {
  using algorithms::FloatTiles;
  const RVar step(passes::kStepLoop);
  const RDom& at = s.stored;
  declare_disjoint(s.out);
  s.out.update().unroll(at.x).unroll(at.y).gpu_threads(at.z).gpu_blocks(at.w);

  s.sum.compute_at(s.out, at.w).store_in(MemoryType::Register).bound_extent(s.work, 1);
  s.sum.bound(s.column, 0, FloatTiles::kOwn).bound(s.row, 0, FloatTiles::kOwn);
  s.sum.bound(s.thread, 0, FloatTiles::kThreads)
      .unroll(s.column)
      .unroll(s.row)
      .gpu_threads(s.thread);
  const RVar depth("in_quarter");
  s.sum.update()
      .rename(s.term.y, step)
      .split(s.term.x, s.term.x, depth, 4)
      .reorder(s.column, s.row, depth, s.term.x, s.thread, step)
      .unroll(s.column)
      .unroll(s.row)
      .unroll(depth)
      .gpu_threads(s.thread);

  const auto stage = [&](Func& operand, Func& own, const Var& line, int extent, bool along_depth) {
    own.compute_at(s.sum, depth).store_in(MemoryType::Stack).bound_extent(s.thread, 1);
    own.bound(line, 0, FloatTiles::kOwn).vectorize(line, FloatTiles::kRun).unroll(line);
    // The padding spreads the depths over the banks.
    operand.compute_at(s.sum, step).bound(line, 0, extent).bound(s.depth, 0, FloatTiles::kDepth);
    operand.bound_extent(s.step, 1).align_storage(line, extent + FloatTiles::kRun);
    const Var pass("pass");
    const Var& across = along_depth ? s.depth : line;
    const Var& down = along_depth ? line : s.depth;
    operand
        .split(down, pass, down, FloatTiles::kThreads / (along_depth ? FloatTiles::kDepth : extent))
        .reorder(pass, across, down)
        .fuse(across, down, s.thread)
        .unroll(pass)
        .gpu_threads(s.thread);
  };
  stage(s.left, s.own_left, s.row, FloatTiles::kRows, is_along_depth[0]);
  stage(s.right, s.own_right, s.column, FloatTiles::kColumns, is_along_depth[1]);

  pipeline.add_custom_lowering_pass(new passes::ShortenLoop(
      passes::kStepLoop, [sums = s.sum.name()](const Internal::Store* store) {
        return store->name.starts_with(sums + ".");
      }));
  pipeline.add_custom_lowering_pass(new passes::KeepOwnRegisters(FloatTiles::kThreads));
  finish(pipeline);
}

}  // namespace halmoe::schedules::cuda
