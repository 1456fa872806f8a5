// The whole gated layer: a plan, two grouped matmuls around the activation, and a scatter. All that
// lies between its input and its output is float32.
#pragma once

#include "generators/algorithms/activation.h"
#include "generators/algorithms/grouped.h"
#include "generators/algorithms/plan.h"
#include "generators/algorithms/routing.h"

namespace halmoe::algorithms {

struct LayerInputs {
  DType type;
  Func x;              ///< (column, token), as stored
  Func ids, weights;   ///< (assignment). Each id is an expert, or -1 for none.
  Func gate_up, down;  ///< (depth, column, expert), as stored. Gate columns come before up's.
  Expr tokens, top_k, experts;
  Expr in_width, hidden_width, out_width;
  Expr activation;  ///< An Activation.
};

struct Layer {
  LayerInputs inputs;
  Plan plan;
  Gather gathered;
  Grouped up;
  Func hidden{"hidden"};  ///< (column, row)
  Grouped down;
  Scatter scattered;  ///< Its `out` is the layer's.
};

/// Defines a product's updates. The shapes that it takes belong to the schedule.
using Multiply = std::function<Grouped(const GroupedProduct&)>;

inline Layer layer(const LayerInputs& p, const Multiply& by_gate_up, const Multiply& by_down) {
  Layer s{.inputs = p};
  const Var column("column");
  const Var row("row");
  const Var depth("depth");
  const Var expert("expert");
  const Expr rows = p.tokens * p.top_k;
  s.plan = plan(p.ids, {.assignments = rows, .experts = p.experts, .rows = rows});
  const auto product = [&](const std::string& name, const Func& x, const Expr& x_width,
                           const Func& w, const Expr& columns) {
    // The rows after the last group stay undefined, and the scatter reads none of them.
    Func out(name);
    out(column, row) = undef<float>();
    return GroupedProduct{
        .type = p.type,
        .sizes = {.rows = rows, .depth = x_width, .columns = columns, .groups = p.experts},
        .x = x,
        .w = lambda(column, depth, expert, w(depth, column, expert)),
        .ends = s.plan.ends,
        .out = out};
  };

  s.gathered =
      gather(p.type, p.x, s.plan.assignment_of_row, p.weights, cast<bool>(0), p.tokens, p.top_k);
  const GroupedProduct up =
      product("pre_activations", lambda(column, row, widen(p.type, s.gathered.out(column, row))),
              p.in_width, p.gate_up, 2 * p.hidden_width);
  s.up = by_gate_up(up);
  // Strict here alone, which keeps a NaN, and leaves the matmuls their fused multiply-adds.
  s.hidden(column, row) = strict_float(
      gated_activation(up.out(column, row), up.out(p.hidden_width + column, row),
                       {.kind = p.activation, .alpha = 0.0f, .limit = Float(32).max()}));
  const GroupedProduct down = product("routed", s.hidden, p.hidden_width, p.down, p.out_width);
  s.down = by_down(down);
  s.scattered =
      scatter(DType::f32, p.type, down.out, s.plan.row_of_assignment, p.weights, rows, p.top_k);
  return s;
}

}  // namespace halmoe::algorithms
