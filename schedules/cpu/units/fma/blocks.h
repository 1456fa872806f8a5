// Multiply-adds on quantised weights, and the staging of their rows.
#pragma once

#include "generators/algorithms/quantized/float_levels.h"
#include "schedules/cpu/units/block_products.h"

namespace halmoe::schedules::cpu {

inline void slice_rows(algorithms::SliceRows& s) {
  s.out.reorder(s.slice, s.row).vectorize(s.position);
}

/// The registers hold one slice of the weights.
inline void matmul_blocks(algorithms::FloatBlockMatmul& s, const BlockPasses& passes) {
  in_panels(s, passes, Held::part);
  const LoopLevel each_slice(s.sum, s.parts.x);
  decode_levels(s.weights, each_slice, passes);
  in_registers(s.weights.floats, each_slice, passes.lanes());
  in_registers(s.part_sum, LoopLevel(s.sum, Var("band")), passes.lanes());
  in_vectors(s.part_sum.update(), s.column, passes.lanes())
      .reorder(Var("lane"), s.column, s.row, s.within)
      .unroll(s.row)
      .unroll(s.within);
}

}  // namespace halmoe::schedules::cpu
