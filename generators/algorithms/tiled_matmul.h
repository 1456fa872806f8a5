// A matmul of 16-bit operands in which each block of a device takes one tile of the result, and
// goes through the depth a step at a time. Columns and rows count from the tile's corner.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::algorithms {

/// The caller defines `left` and `right`, calls `multiply`, and defines `result`.
struct TiledMatmul {
  Var column{"column"}, row{"row"}, depth{"depth"}, step{"step"}, block{"block"};
  Func left{"left"};      ///< (depth, row, step, block), with zeros past the last depth
  Func right{"right"};    ///< (depth, column, step, block), likewise
  Func sum{"sum"};        ///< (column, row, block)
  Func result{"result"};  ///< (column, row, block): what the epilogue reads of the sums
  RDom term;              ///< (depth, step)
  RDom stored;            ///< (column, row, block): the part of the output that a block writes
  Func out{"out"};

  /// Block b takes `steps(b)` steps, which are at most `most_steps`. Its rows from `rows(b)` on are
  /// padding, and are left out in whole teams.
  void multiply(DType type, const layouts::cuda::TileShape& shape, const Expr& most_steps,
                const Expr& steps, const Expr& rows) {
    term = RDom({{0, layouts::cuda::kStepDepth}, {0, most_steps}}, "term");
    term.where(term.y < steps);
    // A mask, because Halide would turn a division into shorter loops over a thread's rows.
    term.where((row & -shape.team_rows()) < rows);
    sum(column, row, block) = 0.0f;
    sum(column, row, block) += widen(type, left(term.x, row, term.y, block)) *
                               widen(type, right(term.x, column, term.y, block));
  }
};

/// The position of lane `index % lanes` in vector `vector` of an axis of `extent` elements. A
/// vector past the end repeats the last.
inline Expr in_vector(const Expr& vector, const Expr& index, const Expr& extent,
                      int lanes = layouts::cuda::kTileLanes) {
  return min(vector, extent / lanes - 1) * lanes + index % lanes;
}

}  // namespace halmoe::algorithms
