// A float16 layer keeps its rows in float16, which may overflow where the result does not. These
// stages compute again, in float32, whatever came out infinite or NaN, and cost nothing elsewhere.
#pragma once

#include "generators/algorithms/activation.h"

namespace halmoe::algorithms {

inline Expr is_lost(const Expr& value) {
  return magnitude_bits(value) >= 0x7f800000;
}

/// One such hidden value spoils every column of its routed row, so the first column tells.
inline Expr is_hidden_lost(const Func& routed, const Expr& assignment) {
  return is_lost(widen(DType::f16, routed(0, assignment)));
}

struct RedoHidden {
  RDom redone;  ///< (column, assignment)
  Func sums{"gate_and_up"}, out{"exact_hidden"};
};

/// All are widened, and indexed by assignment last.
struct FirstProduct {
  Func x;                   ///< (depth, assignment)
  Func gate, up;            ///< (depth, column, assignment)
  Func gate_bias, up_bias;  ///< (column, assignment)
  Expr depth, columns, assignments, is_gated;
};

/// Writes only the rows that were lost.
inline RedoHidden redo_hidden(const Func& routed, const FirstProduct& p,
                              const ActivationParameters& activation) {
  RedoHidden s;
  const Var column("column");
  const Var row("row");
  // Halide may test this before it tests whether there is such a row.
  const auto is_row_lost = [&](const Expr& r) {
    return is_hidden_lost(routed, min(r, p.assignments - 1));
  };
  RDom depth(0, p.depth, "depth");
  depth.where(is_row_lost(row));
  // Starting from zeros would be work for every row, lost or not.
  s.sums(column, row) = {undef<float>(), undef<float>()};
  const auto with_term = [&](int part, const Func& weights) {
    return select(depth == 0, 0.0f, s.sums(column, row)[part]) +
           p.x(depth, row) * weights(depth, column, row);
  };
  s.sums(column, row) = {with_term(0, p.gate), with_term(1, p.up)};
  s.redone = RDom({{0, p.columns}, {0, p.assignments}}, "redone");
  s.redone.where(is_row_lost(s.redone.y));
  const std::vector<Expr> at{s.redone.x, s.redone.y};
  s.out(column, row) = undef<float>();
  s.out(at) = gated_activation(s.sums(at)[0] + p.gate_bias(at),
                               select(p.is_gated, s.sums(at)[1] + p.up_bias(at), 1.0f), activation);
  return s;
}

struct SecondProduct {
  Func hidden;   ///< (depth, assignment)
  Func down;     ///< (depth, column, assignment)
  Func bias;     ///< (column, assignment)
  Func weights;  ///< (assignment)
  Func has_expert;
  Expr depth, top_k;
};

struct RedoSum {
  Func exact{"exact_sum"}, out{"best_sum"};  ///< (column, token)
};

/// `sum`, which is the weighted sum of a token's routed rows, or that again where it was lost.
inline RedoSum redo_sum(const Func& sum, const SecondProduct& p) {
  RedoSum s;
  const std::vector<Var> at = sum.args();
  // The last term of each slot is the bias.
  const RDom term({{0, p.depth + 1}, {0, p.top_k}}, "term");
  const Expr assignment = at[1] * p.top_k + term.y;
  const Expr depth = min(term.x, p.depth - 1);
  const Expr value = select(term.x == p.depth, p.bias(at[0], assignment),
                            p.hidden(depth, assignment) * p.down(depth, at[0], assignment));
  s.exact(at) += select(p.has_expert(assignment), p.weights(assignment) * value, 0.0f);
  s.out(at) = select(is_lost(sum(at)), s.exact(at), sum(at));
  return s;
}

}  // namespace halmoe::algorithms
