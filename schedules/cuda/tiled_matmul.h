// A block copies each step's operands to shared memory, 16 bytes at a time, and each thread keeps
// the sums that a tensor-core instruction gives it.
#pragma once

#include "generators/algorithms/gpu/tile_epilogue.h"
#include "halmoe/activation.h"
#include "schedules/cuda/in_threads.h"
#include "schedules/passes/gpu/tensor_core_kernel.h"
#include "schedules/passes/gpu/tile_product.h"

namespace halmoe::schedules::cuda {

/// Without `selects_instructions` the kernel is correct, and slow. An epilogue with `is_long` stays
/// a loop over its chunks.
inline void tiled_matmul(algorithms::TiledMatmul& s, algorithms::TileEpilogue& end, bool is_long,
                         bool selects_instructions) {
  const RVar step(passes::kStepLoop);
  const RVar depth(passes::kInStepLoop);
  const RDom& at = end.stored;
  const RVar chunk = at[3];
  const RVar round = at[5];
  const InThreads in_threads{s.thread, s.shape.threads(), selects_instructions};

  declare_disjoint(end.out);
  end.out.update().reorder(at[0], at[1], at[2], at[4], chunk, round, at[6]);
  if (!end.by_row.empty()) end.out.update().reorder(at[4], at[2]);
  end.out.update()
      .rename(at[0], RVar(passes::kStoredWordLoop))
      .unroll(at[1])
      .unroll(at[2])
      .gpu_threads(at[4])
      .gpu_blocks(at[6]);
  if (!is_long) end.out.update().unroll(chunk);
  for (Func& stage : end.stages)
    in_threads(stage.bound(s.down, 0, s.shape.warp_rows / 8).bound_extent(end.chunk, 1), end.out,
               chunk);
  for (Func& stage : end.by_row)
    in_threads(stage.bound_extent(s.down, 1).bound_extent(end.chunk, 1), end.out, at[2]);
  for (Func& stage : end.loaded) in_threads(stage.bound_extent(end.chunk, 1), end.out, chunk, true);
  for (Func& stage : end.of_rows) in_threads(stage, end.out, round);

  in_threads(s.sum, end.out, round);
  s.sum.bound(s.across, 0, s.shape.columns / 8).bound(s.down, 0, s.shape.warp_rows / 8);
  s.sum.update().rename(s.term.x, depth).rename(s.term.y, step);
  s.sum.update().reorder(depth, s.pair, s.across, s.down, s.thread, step).gpu_threads(s.thread);

  s.staged.compute_at(s.sum, step).store_in(MemoryType::GPUShared);
  s.staged.bound(s.element, 0, (s.shape.rows + s.shape.columns) * layouts::cuda::kStepDepth);
  for (const int side : {0, 1}) {
    const RDom& copied = s.copied.at(side);
    if (s.is_in_boxes.at(side)) {
      s.staged.update(side).unroll(copied.w);
    } else {
      copy_lines(s.staged, side, copied.x, copied.y, copied.z, {copied.w});
    }
  }
}

/// Where an epilogue is unrolled and has 16-bit results, its stores `may_wait` for the next tile.
inline void finish_tiled(Pipeline pipeline, const algorithms::TiledMatmul& s, const Target& target,
                         bool selects_instructions, bool may_wait = false) {
  if (!selects_instructions) return finish(pipeline);
  // A producer keeps the address of each line that is in no box, and a waiting store takes six
  // of the registers that are left.
  struct Share {
    int producer_registers, deferred_stores;
  };
  const Share with_lines = s.is_in_boxes[0] ? Share{72, 9} : Share{104, 0};
  const Share share = s.is_in_boxes[1] ? Share{40, 12} : with_lines;
  const TileShape& shape = s.shape;
  const int bytes = (shape.rows + shape.columns) * passes::kLineBytes;
  const passes::Stages stages{shape.stages, bytes, bytes, passes::kSwizzleBytes};
  const auto select_product = [=, type = s.type,
                               is_transposed = s.is_transposed](passes::InlinePtx& ptx) {
    return std::make_unique<passes::SelectTileProduct>(shape, type, is_transposed, stages, ptx);
  };
  pipeline.add_custom_lowering_pass(new passes::UseTensorCores(
      {shape.unit, shape.threads(), shape.blocks_per_multiprocessor, stages,
       shape.is_persistent ? share.producer_registers : 0, s.sum.name(), select_product,
       shape.warp_rows / 8 * shape.columns / kChunkColumns, may_wait ? share.deferred_stores : 0},
      target));
}

/// Gives each activation a branch with no choice left in it.
inline void by_activation(Func& result, const Expr& kind) {
  for (int known = 0; known < static_cast<int>(Activation::gpt_oss); ++known) {
    result.specialize(kind == known);
  }
}

}  // namespace halmoe::schedules::cuda
