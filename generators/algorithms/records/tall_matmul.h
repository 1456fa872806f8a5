// What the matmuls share whose weights are on the tall side of a tensor core, so that a tile can
// have any number of rows. A piece of `work` is a tile's rows by a strip of columns. Sums count in
// threads: thread t has the four columns from t / 4 * 4 on, and of each fragment of eight rows the
// two from t % 4 * 2 on.
#pragma once

#include "generators/algorithms/gpu/pair_arithmetic.h"
#include "layouts/record_tiles.h"

namespace halmoe::algorithms::records {

using namespace layouts::cuda;

/// Shared memory holds floats in lines of 64 depths.
inline constexpr int kLineWords = 32;
inline constexpr int kVectorWords = 4;
inline constexpr int kLineVectors = kLineWords / kVectorWords;
inline constexpr int kFragmentRows = 8;

struct TallMatmul {
  Var word{"word"}, column{"column"}, step{"step"};
  Var row{"row"}, fragment{"fragment"}, thread{"thread"}, work{"work"};

  Func staged{"staged"};  ///< (word, step, work): lines of activations, and then the weights
  RDom of_activations;    ///< (word, vector, line of a row, row)
  RDom term;              ///< (depth, run, step)
  Func sum{"sum"};        ///< (column, row, fragment, thread, work)
  float sum_factor = 1;   ///< What the epilogue must multiply the sums by.

  RecordTileShape shape;

  explicit TallMatmul(const RecordTileShape& shape) : shape(shape) {}

  /// All but the last depend on `work`.
  struct Rows {
    Func activations;  ///< (word, vector, row, step, work), with zeros past the last depth
    Expr rows, steps;
    Expr most_steps;
  };

  static Expr row_of(const Expr& row, const Expr& fragment, const Expr& thread) {
    return fragment * kFragmentRows + thread % kQuadLanes * 2 + row;
  }

 protected:
  /// Whatever lies past the tile's rows only reaches sums that nobody reads.
  void stage_activations(const Rows& from) {
    staged(word, step, work) = undef<uint32_t>();
    RDom& a = of_activations = RDom(
        {{0, kVectorWords}, {0, kLineVectors}, {0, shape.depth / 2 / kLineWords}, {0, shape.rows}},
        "of_activations");
    a.where(a.w < from.rows);
    staged((a.z * shape.rows + a.w) * kLineWords + a.y * kVectorWords + a.x, step, work) =
        from.activations(a.x, a.z * kLineVectors + a.y, a.w, step, work);
  }

  void start_terms(const Rows& from, int run_depth) {
    term = RDom({{0, run_depth}, {0, shape.depth / run_depth}, {0, from.most_steps}}, "term");
    term.where(term.z < from.steps);
    // A mask, because Halide would turn a division into a shorter loop.
    term.where((fragment * kFragmentRows & -shape.granule) < max(from.rows, 1));
  }

  /// `weights` is the word that holds the term and its neighbour. They meet a step's pair `pair`.
  void add_terms(DType type, const Expr& weights, const Expr& pair) {
    const Expr line = pair / kLineWords * shape.rows + row_of(row, fragment, thread);
    const Expr activations = staged(line * kLineWords + pair % kLineWords, term.z, work);
    sum(column, row, fragment, thread, work) = 0.0f;
    sum(column, row, fragment, thread, work) +=
        widen(type, half_of(weights, term.x % 2)) * widen(type, half_of(activations, term.x % 2));
  }
};

/// Its weights are 16-bit floats, whose depths are adjacent.
struct FloatTallMatmul : TallMatmul {
  Var quad{"quad"}, pair{"pair"}, warp{"warp"}, parity{"parity"};
  /// (word, quad, pair, warp, parity, step, work), with zeros past the last depth. That is column
  /// 32 * warp + 4 * quad + 2 * pair + parity of the strip.
  Func weights{"weight_words"};
  RDom of_weights;  ///< (word, quad, pair, warp of a team, parity, team)

  using TallMatmul::TallMatmul;

  /// Needs `weights`. The strip has `columns` that count, and four warps that have none of them
  /// multiply nothing.
  void multiply(DType type, const Rows& from, const Expr& columns) {
    stage_activations(from);
    // An instruction has 64 lines: 16 of each of a team's warps, and two of those for each quad.
    RDom& w = of_weights =
        RDom({{0, kLineWords}, {0, 8}, {0, 2}, {0, 4}, {0, 2}, {0, shape.warps / 4}}, "of_weights");
    const Expr copied = w[5] * 128 + w[4] * 64 + w[3] * 16 + w[2] * 8 + w[1];
    staged(shape.activation_words() + copied * kLineWords + w[0], step, work) =
        weights(w[0], w[1], w[2], w[5] * 4 + w[3], w[4], step, work);

    start_terms(from, shape.depth);
    term.where((thread & -128) < columns);
    const Expr line = thread / 128 * 128 + column % 2 * 64 + thread / 32 % 4 * 16 + column / 2 * 8 +
                      thread / 4 % 8;
    add_terms(type, staged(shape.activation_words() + line * kLineWords + term.x / 2, term.z, work),
              term.x / 2);
  }
};

}  // namespace halmoe::algorithms::records
