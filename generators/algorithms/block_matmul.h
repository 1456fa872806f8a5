// The matmul on quantised weights: each group's levels meet the rows first, and its scale and
// minimum afterwards. float_levels.h and int8_levels.h give the two ways to sum a group.
#pragma once

#include "generators/algorithms/block_panels.h"

namespace halmoe::algorithms {

/// What a row has for each group, along the first axis of its totals.
enum RowTotal : std::uint8_t {
  kConstant,  ///< What the levels' offsets add to the group's sum.
  kNegated,   ///< Minus the sum of the values, for the minimum.
  kRowScale,  ///< Of int8 rows alone.
};

struct BlockMatmul {
  Var column{"column"}, row{"row"}, tile{"tile"}, quad{"quad"}, group{"group"}, block{"block"};
  RDom groups, minima;  ///< (group, block)
  Func scale{"scale"}, minimum{"minimum"};
  Func group_sum{"group_sum"};  ///< (column, row, tile, group, block)
  Func sum{"sum"}, out{"product"};
};

/// Given `s.group_sum`, defines out = start + x * weights. `weights` is at (s.column, s.group,
/// s.block), and totals(kind, group, row, tile) counts groups through all blocks.
inline void sum_groups(BlockMatmul& s, const BlockLayout& layout, const Decoded& weights,
                       const Func& totals, const Func& start, const Expr& blocks) {
  s.groups = RDom(0, layout.groups(), 0, blocks, "groups");
  s.scale(s.column, s.group, s.block) = weights.scale;
  s.sum(s.column, s.row, s.tile) = start(s.column, s.row, s.tile);
  s.sum(s.column, s.row, s.tile) += s.scale(s.column, s.groups.x, s.groups.y) *
                                    s.group_sum(s.column, s.row, s.tile, s.groups.x, s.groups.y);
  if (layout.has_minimum) {
    // Apart from the scales: the compiler may order a sum of three terms as it likes.
    s.minima = RDom(0, layout.groups(), 0, blocks, "minima");
    s.minimum(s.column, s.group, s.block) = weights.minimum;
    s.sum(s.column, s.row, s.tile) +=
        s.minimum(s.column, s.minima.x, s.minima.y) *
        totals(int{kNegated}, s.minima.y * layout.groups() + s.minima.x, s.row, s.tile);
  }
  s.out(s.column, s.row, s.tile) = s.sum(s.column, s.row, s.tile);
}

}  // namespace halmoe::algorithms
