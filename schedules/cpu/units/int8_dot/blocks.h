// Products of bytes on quantised weights, and the rounding of their rows.
#pragma once

#include "generators/algorithms/quantized/int8_levels.h"
#include "schedules/cpu/units/block_products.h"

namespace halmoe::schedules::cpu {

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

/// The registers hold one step of the weights.
inline void matmul_blocks_int8(algorithms::Int8BlockMatmul& s, const BlockPasses& passes) {
  const int lanes = passes.lanes();
  const Var lane("lane");
  in_panels(s, passes, Held::step);
  const LoopLevel each_step(s.sum, s.parts.y);
  decode_levels(s.weights, each_step, passes);
  in_registers(s.level_bytes, each_step, 4 * lanes);

  in_registers(s.dot, LoopLevel(s.sum, s.parts.x), lanes);
  in_vectors(s.dot.update().atomic(), s.column, lanes)
      .reorder(s.in_group.x, lane, s.column, s.row, s.in_group.y)
      .vectorize(s.in_group.x)
      .unroll(s.row)
      .unroll(s.in_group.y);
  LoopLevel each_vector(s.dot, s.column);
  if (s.run_sum.defined()) {
    // Several runs go one row at a time, or their sums would not fit the registers too.
    const bool is_one_run = Internal::is_const_one(s.in_group.y.extent());
    in_registers(s.run_sum, is_one_run ? LoopLevel(s.dot, s.in_group.y) : LoopLevel(s.dot, s.row),
                 2 * lanes);
    in_vectors(s.run_sum.update(), s.half, 2 * lanes)
        .reorder(lane, s.half, s.row, s.in_run)
        .unroll(s.row)
        .unroll(s.in_run);
    each_vector = LoopLevel(s.run_sum, s.half);
    in_registers(s.pair_sum, each_vector, 2 * lanes);
    s.pair_sum.update().atomic(true).vectorize(s.in_pair).vectorize(s.half, 2 * lanes);
    passes.multiply_pairs_at_full_width();
  }
  passes.multiply_quads_with_avx_vnni();
  in_registers(s.codes, each_vector, lanes);
  in_registers(s.code_bytes, each_vector, 4 * lanes);
}

}  // namespace halmoe::schedules::cpu
