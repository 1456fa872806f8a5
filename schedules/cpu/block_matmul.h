// The matmul on quantised weights, and the staging of its rows. All run inside one task.
//
// The weights stay in registers while the rows pass by, so they are decoded once for all rows. The
// sums wait in L1, where a load and a store take no time from the multipliers. One loop serves any
// number of rows, so a token's bits cannot depend on its batch.
#pragma once

#include "generators/algorithms/float_levels.h"
#include "generators/algorithms/int8_levels.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::schedules::cpu {

inline void scale_rows(algorithms::ScaleRows& s) {
  s.out.update(0).reorder(s.slice, s.row).vectorize(s.out.rvars(0).front());
  s.out.update(1).reorder(s.slice, s.row);
  s.fours.compute_at(s.out, s.slice).store_in(MemoryType::Register).vectorize(s.position);
}

inline void round_rows(algorithms::RoundRows& s) {
  const LoopLevel each_step(s.out, s.step);
  s.out.reorder(s.step, s.row).vectorize(s.word, 2);
  s.words.compute_at(each_step).store_in(MemoryType::Stack);
  for (int update = 0; update < s.words.num_update_definitions(); ++update) {
    const std::vector<RVar> quads = s.words.rvars(update);
    if (quads.empty()) {
      s.words.update(update).unscheduled();
    } else {
      s.words.update(update).vectorize(quads.front());
    }
  }
  s.out.unroll(s.word);
  s.scale.compute_at(each_step).store_in(MemoryType::Register).unroll(s.group);
  s.codes.compute_at(each_step)
      .store_in(MemoryType::Register)
      .vectorize(s.position)
      .unroll(s.group);
  for (Func reduction : {s.peak, s.pair_peak, s.total}) {
    if (!reduction.defined()) continue;
    reduction.compute_at(each_step).store_in(MemoryType::Register).unroll(s.group);
    reduction.update().atomic().vectorize(reduction.rvars().front()).unroll(s.group);
  }
}

namespace detail {

/// A panel at a time. The update's loops are left to the caller, who ends them with (step, block).
inline Stage in_panels(algorithms::BlockMatmul& s, const BlockPasses& passes) {
  const Var panel("panel");
  s.out.split(s.column, panel, s.column, passes.width(), TailStrategy::RoundUp)
      .reorder(s.column, s.row, panel);
  in_vectors(s.out, s.column, passes.lanes());
  s.sum.compute_at(s.out, panel).store_in(MemoryType::Stack).bound_storage(s.row, kBlockTileRows);
  in_vectors(s.sum, s.column, passes.lanes());

  algorithms::BlockWeights& w = s.weights;
  const LoopLevel each_step(s.sum, s.parts.y);
  in_registers(w.scale, each_step, passes.lanes());
  if (s.has_offset()) in_registers(w.offset, each_step, passes.lanes());
  if (w.stored) {
    const LoopLevel each_block(s.sum, s.parts.z);
    turn_blocks(w.stored->header, each_block, passes.lanes(), true);
    turn_blocks(w.stored->body, each_block, passes.lanes(), w.steps_in_block == 1);
    passes.fetch_next_columns(w.scale, w.format->block_bytes * passes.width() / w.steps_in_block);
  } else {
    passes.stream_panels();
  }
  return in_vectors(s.sum.update(), s.column, passes.lanes()).unroll(s.parts.x);
}

}  // namespace detail

/// The registers hold one slice of the weights.
inline void matmul_blocks(algorithms::FloatBlockMatmul& s, const BlockPasses& passes) {
  const Var lane("lane");
  detail::in_panels(s, passes).reorder(lane, s.column, s.row, s.parts.x, s.parts.y, s.parts.z);
  const LoopLevel each_slice(s.sum, s.parts.x);
  decode_levels(s.weights, each_slice, passes);
  in_registers(s.weights.float_levels, each_slice, passes.lanes());
  in_registers(s.part_sum, LoopLevel(s.sum, s.row), passes.lanes());
  in_vectors(s.part_sum.update(), s.column, passes.lanes())
      .reorder(lane, s.column, s.within)
      .unroll(s.within);
}

/// The registers hold one step of the weights.
inline void matmul_blocks_int8(algorithms::Int8BlockMatmul& s, const BlockPasses& passes) {
  const int lanes = passes.lanes();
  const Var lane("lane");
  detail::in_panels(s, passes).reorder(lane, s.column, s.parts.x, s.row, s.parts.y, s.parts.z);
  const LoopLevel each_step(s.sum, s.parts.y);
  decode_levels(s.weights, each_step, passes);
  in_registers(s.level_bytes, each_step, 4 * lanes);

  in_registers(s.dot, LoopLevel(s.sum, s.parts.x), lanes);
  in_vectors(s.dot.update().atomic(), s.column, lanes)
      .reorder(s.in_group.x, lane, s.column, s.in_group.y)
      .vectorize(s.in_group.x)
      .unroll(s.in_group.y);
  LoopLevel each_vector(s.dot, s.column);
  if (s.run_sum.defined()) {
    in_registers(s.run_sum, LoopLevel(s.dot, s.in_group.y), 2 * lanes);
    in_vectors(s.run_sum.update(), s.half, 2 * lanes)
        .reorder(lane, s.half, s.in_run)
        .unroll(s.in_run);
    each_vector = LoopLevel(s.run_sum, s.half);
    in_registers(s.pair_sum, each_vector, 2 * lanes);
    s.pair_sum.update().atomic(true).vectorize(s.in_pair).vectorize(s.half, 2 * lanes);
    passes.multiply_pairs_at_full_width();
  }
  in_registers(s.codes, each_vector, lanes);
  in_registers(s.code_bytes, each_vector, 4 * lanes);
}

}  // namespace halmoe::schedules::cpu
