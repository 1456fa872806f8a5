// The matmul on quantised weights. Levels meet the rows first, and their scale afterwards.
// float_levels.h and int8_levels.h give the two ways to sum those products.
//
// A level's zero and a group's offset only ever multiply a sum of the row's values, which is staged
// with the row as its `total`. No format has both, so under a zero the total is times minus that.
// These need strict floats.
#pragma once

#include "generators/algorithms/block_weights.h"

namespace halmoe::algorithms {

struct BlockMatmul {
  BlockWeights weights;
  Var column{"column"}, row{"row"}, part{"part"}, step{"step"}, block{"block"};
  RDom parts;                 ///< (part, step, block). A part is a group, or a slice of one.
  Func part_sum{"part_sum"};  ///< (column, row, part, step, block)
  Func sum{"sum"}, out{"product"};

  explicit BlockMatmul(BlockWeights weights) : weights(std::move(weights)) {}

  /// Counted through all blocks.
  [[nodiscard]] Expr step_number() const { return block * weights.steps_in_block + step; }
  [[nodiscard]] bool has_offset() const { return weights.format->scales.has_offset(); }
};

/// Given `s.part_sum`, defines out = start + x * weights, with totals(row, part, step number).
inline void sum_parts(BlockMatmul& s, int parts_in_step, const Func& totals, const Func& start,
                      const Expr& steps) {
  const BlockWeights& w = s.weights;
  s.parts = RDom(0, parts_in_step, 0, w.steps_in_block, 0, steps / w.steps_in_block, "parts");
  const RDom& at = s.parts;
  const Expr group = at.x / (parts_in_step / groups_of_step(*w.format));
  const Expr added =
      w.scale(s.column, group, at.y, at.z) * s.part_sum(s.column, s.row, at.x, at.y, at.z);
  s.sum(s.column, s.row) = start(s.column, s.row);
  Expr sum = s.sum(s.column, s.row) + added;
  if (s.has_offset()) {
    sum +=
        w.offset(s.column, group, at.y, at.z) * totals(s.row, at.x, at.z * w.steps_in_block + at.y);
  }
  s.sum(s.column, s.row) = sum;
  s.out(s.column, s.row) = s.sum(s.column, s.row);
}

}  // namespace halmoe::algorithms
