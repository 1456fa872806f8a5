// Quantised weights times float32 rows.
#pragma once

#include "generators/algorithms/block_matmul.h"

namespace halmoe::algorithms {

using layouts::kSliceValues;

struct ScaleRows {
  Var position{"position"}, row{"row"}, slice{"slice"};
  Func fours{"fours"}, out{"slices"};
};

/// From x(depth, row): slices(position, row, slice), whose last position is the total.
inline ScaleRows scale_rows(const Func& x, const Expr& per_byte, const Expr& total_factor) {
  ScaleRows s;
  const Expr value = x(s.slice * kSliceValues + s.position, s.row);
  s.fours(s.position, s.row, s.slice) = value + x(s.slice * kSliceValues + s.position + 4, s.row);
  const auto four = [&](int position) { return s.fours(position, s.row, s.slice); };
  const RDom values(0, kSliceValues, "values");
  s.out(s.position, s.row, s.slice) = undef<float>();
  s.out(values, s.row, s.slice) =
      x(s.slice * kSliceValues + values, s.row) * level_factor(values, per_byte);
  s.out(kSliceValues, s.row, s.slice) = ((four(0) + four(2)) + (four(1) + four(3))) * total_factor;
  return s;
}

struct FloatBlockMatmul : BlockMatmul {
  using BlockMatmul::BlockMatmul;
  RDom within{0, kSliceValues, "within"};
};

/// `slices` is from `scale_rows`.
inline FloatBlockMatmul float_block_matmul(const BlockWeights& weights, const Func& slices,
                                           const Func& start, const Expr& steps) {
  constexpr int kSlices = kStepValues / kSliceValues;
  FloatBlockMatmul s(weights);
  Func totals("totals");
  totals(s.row, s.part, s.step) = slices(kSliceValues, s.row, s.step * kSlices + s.part);
  s.part_sum(s.column, s.row, s.part, s.step, s.block) =
      weights.format->codes.zero != 0 ? totals(s.row, s.part, s.step_number()) : Expr(0.0f);
  s.part_sum(s.column, s.row, s.part, s.step, s.block) +=
      weights.float_levels(s.column, s.part * kSliceValues + s.within, s.step, s.block) *
      slices(s.within, s.row, s.step_number() * kSlices + s.part);
  sum_parts(s, kSlices, totals, start, steps);
  return s;
}

}  // namespace halmoe::algorithms
