// From a thread's sums to the words that it stores, a chunk of 16 rows at a time.
#pragma once

#include "generators/algorithms/gpu/work.h"
#include "generators/algorithms/records/tall_matmul.h"
#include "generators/algorithms/sigmoid_gates.h"

namespace halmoe::algorithms::records {

inline constexpr int kChunkRows = 16;
/// A thread's share of them.
inline constexpr int kOwnRows = kChunkRows / kQuadLanes;

struct Epilogue {
  Var row{"own_row"}, chunk{"chunk"};
  Func bias{"column_bias"}, factor{"column_factor"};  ///< (column, thread, work)
  /// The output's rows. A lane loads one of each chunk, and takes its own from the others.
  Func loaded{"loaded_target"};   ///< (chunk, thread, work)
  Func target{"target"};          ///< (row, chunk, thread, work)
  Func row_factor{"row_factor"};  ///< (row, chunk, thread, work)
  Func value{"value"};            ///< (column, row, chunk, thread, work)
  Func result{"result"};          ///< (word, row, chunk, thread, work)
  Expr output;                    ///< A RecordOutput.
  Expr has_bias, has_row_factors;
  RDom stored;  ///< (word, row, chunk, thread, round, block)
  Func out{"stored_words"};

  static Expr row_of(const Expr& own, const Expr& chunk, const Expr& thread) {
    return TallMatmul::row_of(own % 2, chunk * 2 + own / 2, thread);
  }

  [[nodiscard]] Expr is(RecordOutput kind) const { return output == static_cast<int>(kind); }
  /// That a thread stores of each row.
  [[nodiscard]] Expr words() const {
    return select(is(RecordOutput::gated_halves), 1, is(RecordOutput::floats), 4, 2);
  }

  /// `target_of` takes a row of the tile.
  void find_targets(const TallMatmul& s, const std::function<Expr(const Expr&)>& target_of) {
    loaded(chunk, s.thread, s.work) = target_of(chunk * kChunkRows + s.thread % kChunkRows);
    const Expr holder = s.thread / kChunkRows * kChunkRows + row_of(row, 0, s.thread);
    target(row, chunk, s.thread, s.work) = loaded(chunk, holder, s.work);
  }

  /// Needs `bias`. Either factor may be left undefined.
  void define(const TallMatmul& s, const PairArithmetic& pairs, const ActivationParameters& p) {
    Expr sum = s.sum(s.column, row % 2, chunk * 2 + row / 2, s.thread, s.work);
    if (s.sum_factor != 1) sum *= s.sum_factor;
    if (factor.defined()) sum *= factor(s.column, s.thread, s.work);
    if (row_factor.defined()) sum *= row_factor(row, chunk, s.thread, s.work);
    value(s.column, row, chunk, s.thread, s.work) = sum + bias(s.column, s.thread, s.work);

    const auto plain = [&](const Expr& column) {
      return value(column, row, chunk, s.thread, s.work);
    };
    const auto gated = [&](const Expr& column) {
      return sigmoid_gated(plain(2 * column), plain(2 * column + 1), p);
    };
    const auto first = [&](int count, const Expr& word) { return select(s.word < count, word, 0); };
    const Expr half = s.word % 2;
    using enum RecordOutput;
    result(s.word, row, chunk, s.thread, s.work) =
        select(is(gated_halves), first(1, pairs.round(gated(0), gated(1))),     //
               is(gated_floats), first(2, reinterpret<uint32_t>(gated(half))),  //
               is(halves), first(2, pairs.round(plain(2 * half), plain(2 * half + 1))),
               reinterpret<uint32_t>(plain(s.word)));
  }

  /// `rows_of` takes a piece of work, and `quad_of` a thread too. It gives the number of the
  /// thread's four columns, of which the output has `quads`.
  void store(const TallMatmul& s, const Expr& works, const Expr& multiprocessors,
             const std::function<Expr(const Expr&)>& rows_of,
             const std::function<Expr(const Expr&, const Expr&)>& quad_of, const Expr& quads) {
    const Rounds rounds(works, s.shape.is_persistent(), multiprocessors);
    RDom& at = stored = RDom({{0, kVectorWords},
                              {0, kOwnRows},
                              {0, s.shape.rows / kChunkRows},
                              {0, s.shape.threads()},
                              {0, rounds.count},
                              {0, rounds.blocks}},
                             "stored");
    const Expr work = rounds.work(at[4], at[5]);
    at.where(at[2] < pieces_of(rows_of(work), kChunkRows));
    at.where(row_of(at[1], at[2], at[3]) < rows_of(work) && quad_of(at[3], work) < quads);
    at.where(at[0] < words());
    out(Var(), Var()) = undef<uint32_t>();
    out(quad_of(at[3], work) * words() + at[0], any_index(target(at[1], at[2], at[3], work))) =
        result(at[0], at[1], at[2], at[3], work);
  }
};

}  // namespace halmoe::algorithms::records
