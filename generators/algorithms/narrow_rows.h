// Rows times a low-rank factor whose depth is contiguous, which leaves a few values of each row.
#pragma once

#include "generators/algorithms/floats.h"
#include "layouts/tile_budget.h"

namespace halmoe::algorithms {

struct NarrowRows {
  Var rank{"rank"}, row{"row"};
  RDom depth;
  Func sum{"sum"}, out{"narrow"};
};

/// out = scale * x * factor, with x(depth, row) and factor(depth, rank). The last of the `ranks`
/// stands in for any beyond it. The second update adds what is left after whole granules.
inline NarrowRows narrow_rows(const Func& x, const Func& factor, const Expr& depth,
                              const Expr& ranks, const Expr& scale) {
  NarrowRows s;
  s.depth = RDom(0, depth / layouts::kDepthGranule * layouts::kDepthGranule, "depth");
  const RDom rest(s.depth.x.extent(), depth % layouts::kDepthGranule, "rest");
  s.sum(s.rank, s.row) = 0.0f;
  for (const RDom& at : {s.depth, rest}) {
    s.sum(s.rank, s.row) += factor(at, min(s.rank, ranks - 1)) * x(at, s.row);
  }
  s.out(s.rank, s.row) = scale * s.sum(s.rank, s.row);
  return s;
}

}  // namespace halmoe::algorithms
