// A matmul in float32 arithmetic, in which a piece of `work` is one tile of the result. Sums count
// in threads: each has two runs of four rows by two runs of four columns.
#pragma once

#include "generators/algorithms/floats.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::algorithms {

/// The caller defines `left` and `right`, and calls `multiply`.
struct FloatTiles {
  static constexpr int kRows = layouts::cuda::kFloatTileRows;
  static constexpr int kColumns = layouts::cuda::kFloatTileColumns;
  static constexpr int kDepth = 16;
  static constexpr int kRun = 4;
  static constexpr int kOwn = 2 * kRun;
  static constexpr int kThreads = kRows * kColumns / (kOwn * kOwn);

  Var column{"column"}, row{"row"}, depth{"depth"}, step{"step"}, thread{"thread"}, work{"work"};
  Func left{"left"};    ///< (row, depth, step, work), with zeros past the last depth
  Func right{"right"};  ///< (column, depth, step, work), likewise
  Func own_left{"own_left"},
      own_right{"own_right"};  ///< (row or column, thread, depth, step, work)
  RDom term;                   ///< (depth, step)
  Func sum{"sum"};             ///< (column, row, thread, work)
  RDom stored;                 ///< (column, row, thread, work)
  Func out{"stored_sums"};

  static Expr row_of(const Expr& own, const Expr& thread) {
    return own / kRun * (kRows / 2) + thread / (kColumns / kOwn) * kRun + own % kRun;
  }
  static Expr column_of(const Expr& own, const Expr& thread) {
    return own / kRun * (kColumns / 2) + thread % (kColumns / kOwn) * kRun + own % kRun;
  }

  /// A piece of work takes `steps`, which are at most `most_steps`.
  void multiply(const Expr& most_steps, const Expr& steps, const Expr& works) {
    own_left(row, thread, depth, step, work) = left(row_of(row, thread), depth, step, work);
    own_right(column, thread, depth, step, work) =
        right(column_of(column, thread), depth, step, work);
    term = RDom({{0, kDepth}, {0, most_steps}}, "term");
    term.where(term.y < steps);
    sum(column, row, thread, work) += own_left(row, thread, term.x, term.y, work) *
                                      own_right(column, thread, term.x, term.y, work);
    stored = RDom({{0, kOwn}, {0, kOwn}, {0, kThreads}, {0, works}}, "stored");
  }
};

}  // namespace halmoe::algorithms
