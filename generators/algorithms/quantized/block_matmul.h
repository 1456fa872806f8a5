// The matmul on quantised weights. Levels meet the rows first, and their scale afterwards.
// float_levels.h and int8_levels.h give the two ways to sum those products.
// These need strict floats.
#pragma once

#include "generators/algorithms/quantized/block_weights.h"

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
};

/// Defines out = start + x * weights. `add_part` gives a sum with the part at `s.parts` added.
inline void sum_parts(BlockMatmul& s, int parts_in_step, const Func& start, const Expr& steps,
                      const std::function<Expr(const Expr&)>& add_part) {
  const int steps_in_block = s.weights.steps_in_block;
  s.parts = RDom(0, parts_in_step, 0, steps_in_block, 0, steps / steps_in_block, "parts");
  s.sum(s.column, s.row) = start(s.column, s.row);
  const Expr sum = add_part(s.sum(s.column, s.row));
  s.sum(s.column, s.row) = sum;
  s.out(s.column, s.row) = s.sum(s.column, s.row);
}

}  // namespace halmoe::algorithms
