// Quantised weights times float32 rows.
#pragma once

#include "generators/algorithms/quantized/block_matmul.h"

namespace halmoe::algorithms {

using layouts::kSliceValues;

struct SliceRows {
  Var position{"position"}, row{"row"}, slice{"slice"};
  Func out{"slices"};
};

/// From x(depth, row): slices(position, row, slice).
inline SliceRows slice_rows(const Func& x) {
  SliceRows s;
  s.out(s.position, s.row, s.slice) = x(s.slice * kSliceValues + s.position, s.row);
  return s;
}

struct FloatBlockMatmul : BlockMatmul {
  using BlockMatmul::BlockMatmul;
  RDom within{0, kSliceValues, "within"};
};

/// `slices` is from `slice_rows`.
inline FloatBlockMatmul float_block_matmul(const BlockWeights& weights, const Func& slices,
                                           const Func& start, const Expr& steps) {
  constexpr int kSlices = kStepValues / kSliceValues;
  FloatBlockMatmul s(weights);
  s.part_sum(s.column, s.row, s.part, s.step, s.block) +=
      weights.floats(s.column, s.part * kSliceValues + s.within, s.step, s.block) *
      slices(s.within, s.row, s.step_number() * kSlices + s.part);
  sum_parts(s, kSlices, start, steps, [&](const Expr& sum) {
    const RDom& at = s.parts;
    const Expr part = s.part_sum(s.column, s.row, at.x, at.y, at.z);
    if (weights.are_floats_scaled()) return sum + part;
    const Expr group = at.x / (kSlices / groups_of_step(*weights.format));
    return sum + weights.scale(s.column, group, at.y, at.z) * part;
  });
  return s;
}

}  // namespace halmoe::algorithms
