// A matmul of 16-bit operands in which a piece of `work` is one tile of the result, which goes
// through the depth a step at a time. Columns and rows count from the tile's corner.
//
// Sums count in threads, as tensor cores give them out. A warp has every column of some rows, in
// fragments of 8 x 8, and of each fragment lane 4 g + q has columns 2 q and 2 q + 1 of row g.
#pragma once

#include <functional>

#include "generators/algorithms/gpu/pair_arithmetic.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::algorithms {

/// The caller defines `left`, `right` and `start`, and calls `multiply`.
struct TiledMatmul {
  static constexpr int kLineLanes = layouts::cuda::kStepDepth;

  Var column{"column"}, row{"row"}, depth{"depth"}, step{"step"}, work{"work"};
  Var pair{"pair"}, across{"across"}, down{"down"}, thread{"thread"}, element{"element"};
  Func left{"left"};    ///< (depth, row, step, work), with zeros past the last depth
  Func right{"right"};  ///< (depth, column, step, work), likewise
  Func start{"start"};  ///< (column, work)
  /// (element, step, work): the lines of the left operand, and then those of the right. A line is
  /// 64 depths, or if the operand is transposed, 64 rows or columns.
  Func staged{"staged"};
  std::array<RDom, 2> copied;  ///< (element, vector, line, panel of 64 lines)
  RDom term;                   ///< (depth, step)
  Func sum{"sum"};             ///< (pair, across, down, thread, work)

  layouts::cuda::TileShape shape;
  DType type;
  std::array<bool, 2> is_transposed;  ///< The left and the right.
  /// Whether each panel of an operand is a box of a buffer, read by `element_or_zero`.
  std::array<bool, 2> is_in_boxes{};

  TiledMatmul(const layouts::cuda::TileShape& shape, DType type, std::array<bool, 2> is_transposed)
      : shape(shape), type(type), is_transposed(is_transposed) {}

  [[nodiscard]] Expr row_of(const Expr& fragment, const Expr& its_thread) const {
    return its_thread / 32 * shape.warp_rows + fragment * 8 + its_thread % 32 / 4;
  }

  /// A piece of work takes `steps`, which are at most `most_steps`. Its rows from `rows` on are
  /// padding, and are left out in whole teams. So are its columns from `columns` on, in granules.
  void multiply(const Expr& most_steps, const Expr& steps, const Expr& rows,
                const Expr& columns = Expr()) {
    staged(element, step, work) = undef<uint16_t>();
    stage(0, left, shape.rows);
    stage(1, right, shape.columns);
    term = RDom({{0, layouts::cuda::kStepDepth}, {0, most_steps}}, "term");
    term.where(term.y < steps);
    // A mask, because Halide would turn a division into a shorter loop over threads.
    term.where((thread / 32 * shape.warp_rows & -shape.team_rows()) < rows);
    if (columns.defined() && shape.column_granule() < shape.columns)
      term.where((across * 8 & -shape.column_granule()) < max(columns, 1));
    const Expr own_column = across * 8 + thread % 4 * 2 + pair;
    const auto factor = [&](int side, const Expr& index) {
      return widen(type, staged(element_of(side, index, term.x), term.y, work));
    };
    sum(pair, across, down, thread, work) = start(own_column, work);
    sum(pair, across, down, thread, work) +=
        factor(0, row_of(down, thread)) * factor(1, own_column);
  }

 private:
  [[nodiscard]] int first_line(int side) const { return side == 0 ? 0 : shape.rows; }

  [[nodiscard]] Expr element_of(int side, const Expr& index, const Expr& its_depth) const {
    if (!is_transposed.at(side)) return (first_line(side) + index) * kLineLanes + its_depth;
    return (first_line(side) + index / kLineLanes * kLineLanes + its_depth) * kLineLanes +
           index % kLineLanes;
  }

  void stage(int side, const Func& operand, int extent) {
    constexpr int kLanes = layouts::cuda::kTileLanes;
    const RDom& at = copied.at(side) =
        RDom({{0, kLanes}, {0, kLineLanes / kLanes}, {0, kLineLanes}, {0, extent / kLineLanes}},
             "copied_" + operand.name());
    const Expr in_line = at.y * kLanes + at.x;
    const Expr panel = at.w * kLineLanes;
    staged((first_line(side) + panel + at.z) * kLineLanes + in_line, step, work) =
        is_transposed.at(side) ? operand(at.z, panel + in_line, step, work)
                               : operand(in_line, panel + at.z, step, work);
  }
};

/// The position of lane `index % lanes` in vector `vector` of an axis of `extent` elements. A
/// vector past the end repeats the last.
inline Expr in_vector(const Expr& vector, const Expr& index, const Expr& extent) {
  constexpr int kLanes = layouts::cuda::kTileLanes;
  return min(vector, extent / kLanes - 1) * kLanes + index % kLanes;
}

}  // namespace halmoe::algorithms
