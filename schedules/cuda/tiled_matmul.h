// A block copies each step's operands to shared memory, 16 bytes at a time, and each thread keeps
// the sums that a tensor-core instruction gives it. The result passes through shared memory too, so
// that it is stored in whole rows.
#pragma once

#include "generators/algorithms/tiled_matmul.h"
#include "halmoe/activation.h"
#include "schedules/cuda/threads.h"
#include "schedules/passes/tensor_cores.h"

namespace halmoe::schedules::cuda {

using passes::TensorCoreKernel;

namespace detail {

/// A warp's tile is made of fragments of 8 x 8. In each, thread t has two adjacent columns of row
/// t / 4. Returns the loops inside a thread: over that pair, and over the fragments across and
/// down.
template <class Loop>
std::vector<VarOrRVar> by_fragments(Stage stage, const TileShape& shape, const Loop& column,
                                    const Loop& row) {
  const Loop pair(passes::kPairLoop);
  const Loop across(passes::kAcrossLoop);
  const Loop down(passes::kDownLoop);
  const Loop thread("thread");
  const Loop thread_row("thread_row");
  stage.split(column, column, pair, 2, TailStrategy::RoundUp)
      .split(column, across, thread, 4, TailStrategy::RoundUp)
      .split(row, row, thread_row, 8, TailStrategy::RoundUp)
      .split(row, row, down, shape.warp_rows / 8, TailStrategy::RoundUp)
      .reorder(pair, across, down, thread, thread_row, row)
      .fuse(thread, thread_row, thread)
      .fuse(thread, row, thread)
      .gpu_threads(thread);
  return {pair, across, down};
}

inline void in_registers(Stage stage, const std::vector<VarOrRVar>& loops) {
  stage.vectorize(loops[0]).unroll(loops[1]).unroll(loops[2]);
}

/// Threads take adjacent vectors along `across`, which has `width` elements, and pass down the
/// lines together. Returns the loop over those passes.
template <class Loop>
Loop by_vectors(Stage stage, const TileShape& shape, const Loop& across, const Loop& down,
                int width, int lanes) {
  const Loop lane("lane");
  const Loop thread("thread");
  const Loop pass("pass");
  stage.split(across, across, lane, lanes)
      .split(down, pass, down, shape.threads() / (width / lanes))
      .reorder(lane, pass, across, down)
      .fuse(across, down, thread)
      .vectorize(lane)
      .gpu_threads(thread);
  return pass;
}

/// An operand of `extent` rows or columns along `line`. Each of its `parts` has its own source.
inline void stage_operand(algorithms::TiledMatmul& s, Func& operand, const Var& line, int extent,
                          int parts, bool is_transposed, const TileShape& shape) {
  const Var part("part");
  operand.compute_at(s.sum, RVar(passes::kStepLoop)).store_in(MemoryType::GPUShared);
  operand.bound(line, 0, extent).bound(s.depth, 0, kStepDepth);
  operand.split(line, part, line, extent / parts).reorder(part, s.depth, line).unroll(part);
  if (is_transposed) {
    operand.reorder_storage(line, s.depth, s.step, s.block).reorder(line, s.depth);
    operand.unroll(by_vectors(operand, shape, line, s.depth, extent / parts, kTileLanes));
  } else {
    operand.unroll(by_vectors(operand, shape, s.depth, line, kStepDepth, kTileLanes));
  }
}

}  // namespace detail

/// A thread stores `lanes` of the `width` columns that a block writes. Without
/// `selects_instructions` the kernel is correct, and slow.
inline void tiled_matmul(algorithms::TiledMatmul& s, const TensorCoreKernel& kernel, int width,
                         int lanes, bool selects_instructions) {
  const TileShape& shape = kernel.shape;
  const RVar block = s.stored.z;
  declare_disjoint(s.out);
  detail::by_vectors<RVar>(s.out.update(), shape, s.stored.x, s.stored.y, width, lanes);
  s.out.update().gpu_blocks(block);

  // The padding spreads the rows over the banks.
  s.result.compute_at(s.out, block).store_in(MemoryType::GPUShared);
  s.result.bound(s.column, 0, width).bound(s.row, 0, shape.rows);
  s.result.align_storage(s.column, width + kTileLanes);
  detail::in_registers(s.result, detail::by_fragments(s.result, shape, s.column, s.row));

  s.sum.compute_at(s.out, block).bound(s.column, 0, shape.columns).bound(s.row, 0, shape.rows);
  s.sum.store_in(selects_instructions ? MemoryType::Register : MemoryType::GPUShared);
  detail::in_registers(s.sum, detail::by_fragments(s.sum, shape, s.column, s.row));
  const RVar step(passes::kStepLoop);
  const RVar depth(passes::kInStepLoop);
  s.sum.update().rename(s.term.x, depth).rename(s.term.y, step);
  s.sum.update().reorder(depth, s.column, s.row, step);
  detail::by_fragments(s.sum.update(), shape, s.column, s.row);
  if (s.sum.num_update_definitions() > 1) {
    detail::in_registers(s.sum.update(1),
                         detail::by_fragments(s.sum.update(1), shape, s.column, s.row));
  }

  detail::stage_operand(s, s.left, s.row, shape.rows, 1, kernel.is_transposed[0], shape);
  detail::stage_operand(s, s.right, s.column, shape.columns, 2, kernel.is_transposed[1], shape);
}

inline void finish_tiled(Pipeline pipeline, [[maybe_unused]] const TensorCoreKernel& kernel,
                         [[maybe_unused]] const Target& target, bool selects_instructions) {
  if (!selects_instructions) return finish(pipeline);
#if HALIDE_VERSION_MAJOR == 21
  pipeline.add_custom_lowering_pass(new passes::UseTensorCores(kernel, target));
#endif
}

/// Gives each activation a branch with no choice left in it.
inline void by_activation(Func& result, const Expr& kind) {
  for (int known = 0; known < static_cast<int>(Activation::gpt_oss); ++known) {
    result.specialize(kind == known);
  }
}

}  // namespace halmoe::schedules::cuda
