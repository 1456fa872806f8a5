// Into block panels, and out of them as floats. All run inside one task.
#pragma once

#include "generators/algorithms/quantized/widened_blocks.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::schedules::cpu {

/// The codes come first, and bring the blocks into the cache for the factors.
inline void pack_blocks(algorithms::PackBlocks& s, const BlockPasses& passes) {
  const Encoding encoding = s.for_codes.encoding;
  const int steps = algorithms::steps_of_block(encoding);
  const int lanes = passes.lanes();
  const Var block("block");
  const Format& format = format_of(encoding);
  const int runs = steps * kStepValues / run_values(format);
  in_vectors(s.codes, s.position, lanes)
      .unroll(s.word)
      .split(s.step, block, s.step, runs, TailStrategy::RoundUp);
  turn_blocks(s.for_codes.body, LoopLevel(s.codes, block), lanes, steps == 1);
  turn_blocks(s.for_codes.header, LoopLevel(s.codes, block), lanes, true);
  // q5_0 and q5_1 keep their fifth bits in the header, which leaves whole pieces of four words.
  const int code_words = format.codes.has_grid() ? (format.parts.body_bytes + 15) / 16 * 4
                                                 : steps * format.codes.bits / 4 * 4;
  passes.fetch_next_columns(s.for_codes.body.turns.back(), code_words,
                            algorithms::bytes_of_block(encoding));

  for (const Factor factor : kFactors) {
    if (!has_blocks(encoding) || !has_plane(format, factor)) continue;
    const int in_block = is_of_group(factor) ? steps * algorithms::groups_of_step(format) : 1;
    Func& plane = s.factors[factor];
    in_vectors(plane, s.position, lanes)
        .split(s.index, block, s.index, in_block, TailStrategy::RoundUp);
    turn_blocks(s.for_factors[factor].header, LoopLevel(plane, block), lanes, true);
    turn_blocks(s.for_factors[factor].body, LoopLevel(plane, block), lanes, true);
  }
}

inline void pack_numbers(algorithms::PackNumbers& s) {
  s.row.compute_at(s.out, s.panel)
      .store_in(MemoryType::Stack)
      .bound_storage(s.position, block_panel_width(kAvx512Registers));
}

/// A vector of columns at a time, whose levels then fit the registers.
inline void widen_blocks(algorithms::WidenBlocks& s, const BlockPasses& passes) {
  const Var lane("lane");
  Stage out = in_vectors(s.out, s.column, passes.lanes()).unroll(s.depth);
  // FP8 is decoded in 16-bit lanes, so one vector serves two of the result's.
  const bool decodes_halves = s.weights.half_levels.defined() && s.rounded.defined();
  if (decodes_halves) {
    in_registers(s.weights.half_levels, LoopLevel(s.out, s.depth), 2 * passes.lanes());
  } else {
    out.reorder(lane, s.depth, s.column);
  }
  if (s.weights.entries.defined()) {
    const Var block("block");
    out.split(s.step, block, s.step, s.weights.steps_in_block, TailStrategy::RoundUp);
    decode_entries(s.weights, LoopLevel(s.out, block), passes);
  }
  const LoopLevel each_vector(s.out, decodes_halves ? s.step : s.column);
  decode_levels(s.weights, each_vector, passes);
  if (s.rounded.defined()) {
    in_registers(s.scale, each_vector, passes.lanes());
    in_registers(s.offset, each_vector, passes.lanes());
    in_registers(s.rounded, LoopLevel(s.out, s.depth), passes.lanes());
  } else {
    decode_factors(s.weights, each_vector, passes);
  }
  passes.stream_panels();
}

}  // namespace halmoe::schedules::cpu
