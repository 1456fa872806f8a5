// Moving rows between token order and routed order. Matrices are indexed (column, row).
//
// Routing is a pair of maps, row -> assignment and assignment -> row, with -1 for none. The wrapper
// has checked both. Assignment a belongs to token a / top_k.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

/// An entry of a map, where it is known not to be -1.
inline Expr mapped(const Expr& entry, const Expr& count) {
  return unsafe_promise_clamped(entry, 0, count - 1);
}

struct Gather {
  Var column{"column"}, row{"row"};
  Expr is_weighted;
  Func token{"token_of_row"}, out{"gathered"};
};

/// There must be a token, because padding rows load token 0 before they discard it.
inline Gather gather(DType type, const Func& x, const Func& assignment_of_row, const Func& weights,
                     const Expr& is_weighted, const Expr& tokens, const Expr& top_k) {
  Gather s;
  s.is_weighted = is_weighted;
  const Expr assignment = mapped(max(assignment_of_row(s.row), 0), tokens * top_k);
  s.token(s.row) = assignment / top_k;
  const Expr stored = x(s.column, mapped(s.token(s.row), tokens));
  const Expr value =
      select(is_weighted, narrow(type, widen(type, stored) * weights(assignment)), stored);
  s.out(s.column, s.row) = select(assignment_of_row(s.row) >= 0, value, cast(stored.type(), 0));
  return s;
}

struct Scatter {
  Var column{"column"}, token{"token"};
  RDom slot;
  Func sum{"slot_sum"}, out{"scattered"};
};

/// A gather by the inverse map, summed per token in slot order: no atomics and no slot buffer.
inline Scatter scatter(DType from, DType to, const Func& routed, const Func& row_of_assignment,
                       const Func& weights, const Expr& rows, const Expr& top_k) {
  Scatter s;
  s.slot = RDom(0, top_k, "slot");
  const Expr assignment = s.token * top_k + s.slot;
  const Expr row = row_of_assignment(assignment);
  s.slot.where(row >= 0);
  s.sum(s.column, s.token) = 0.0f;
  s.sum(s.column, s.token) +=
      weights(assignment) * widen(from, routed(s.column, mapped(row, rows)));
  s.out(s.column, s.token) = narrow(to, s.sum(s.column, s.token));
  return s;
}

struct ScatterWgrad {
  Var assignment{"assignment"};
  RDom column;
  Func token{"token"}, dot{"dot"}, out{"weight_gradient"};
};

/// In assignment order, so that a token's gradient row is read from memory once.
inline ScatterWgrad scatter_wgrad(DType type, const Func& routed, const Func& grad,
                                  const Func& row_of_assignment, const Expr& width,
                                  const Expr& rows, const Expr& tokens, const Expr& top_k) {
  ScatterWgrad s;
  s.column = RDom(0, width, "column");
  const Expr row = row_of_assignment(s.assignment);
  s.column.where(row >= 0);
  s.token(s.assignment) = s.assignment / top_k;
  s.dot(s.assignment) = 0.0f;
  s.dot(s.assignment) += widen(type, routed(s.column, mapped(row, rows))) *
                         widen(type, grad(s.column, mapped(s.token(s.assignment), tokens)));
  s.out(s.assignment) = s.dot(s.assignment);
  return s;
}

}  // namespace halmoe::algorithms
