// The matmul under every operation. A group's rows are cut into tiles of equal height, which makes
// the iteration space rectangular.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct Matmul {
  Var column{"column"}, row{"row"}, tile{"tile"};
  RDom depth;
  Func sum{"sum"}, out{"product"};
};

/// out = start + x * weights, with x(depth, row, tile) and weights(column, depth, tile) already
/// widened. `start` is a bias, or the sums of earlier depth blocks.
/// If `is_counted` is given, a term is read only where is_counted(depth, row, tile) holds.
inline Matmul matmul(const Func& x, const Func& weights, const Func& start, const Expr& depth,
                     const std::function<Expr(Expr, Expr, Expr)>& is_counted = {}) {
  Matmul s;
  s.depth = RDom(0, depth, "depth");
  if (is_counted) s.depth.where(is_counted(s.depth, s.row, s.tile));
  s.sum(s.column, s.row, s.tile) = start(s.column, s.row, s.tile);
  s.sum(s.column, s.row, s.tile) += weights(s.column, s.depth, s.tile) * x(s.depth, s.row, s.tile);
  s.out(s.column, s.row, s.tile) = s.sum(s.column, s.row, s.tile);
  return s;
}

/// The same sum, with the two halves of the depth taken side by side: one run of memory keeps too
/// few fetches in flight. `depth.x` is the half and `depth.y` the step. The second update adds the
/// middle term of an odd depth.
inline Matmul matmul_in_halves(const Func& x, const Func& weights, const Func& start,
                               const Expr& depth) {
  Matmul s;
  s.depth = RDom(0, 2, 0, depth / 2, "depth");
  const RDom middle(depth / 2, depth % 2, "middle");
  s.sum(s.column, s.row, s.tile) = start(s.column, s.row, s.tile);
  for (const Expr& at : {s.depth.x * ((depth + 1) / 2) + s.depth.y, Expr(middle)}) {
    s.sum(s.column, s.row, s.tile) += weights(s.column, at, s.tile) * x(at, s.row, s.tile);
  }
  s.out(s.column, s.row, s.tile) = s.sum(s.column, s.row, s.tile);
  return s;
}

}  // namespace halmoe::algorithms
