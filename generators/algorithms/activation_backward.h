// The backward pass of what an expert does between its two matmuls, in float32.
#pragma once

#include "generators/algorithms/activation.h"

namespace halmoe::algorithms {

/// The derivative of an activation's function of the gate, which is already within its limit.
inline Expr activation_slope(const Expr& gate, const ActivationParameters& p,
                             Expr (*sigmoid)(const Expr&)) {
  using enum Activation;
  // Of gate * sigmoid(u), where u changes with the gate at this rate.
  const auto through_sigmoid = [&](const Expr& u, const Expr& rate) {
    const Expr s = sigmoid(u);
    return s + gate * s * (1.0f - s) * rate;
  };
  const Expr density = 0.39894228f * exponential(-0.5f * gate * gate);
  const Expr twice_u = 1.59576912f * (gate + 0.044715f * gate * gate * gate);
  const Expr twice_u_rate = 1.59576912f * (1.0f + 3 * 0.044715f * gate * gate);
  const Expr positive = at_least(gate, 0.0f);
  return select(is_kind(p.kind, silu), through_sigmoid(gate, 1.0f),                  //
                is_kind(p.kind, gelu), normal_cdf(gate) + gate * density,            //
                is_kind(p.kind, gelu_tanh), through_sigmoid(twice_u, twice_u_rate),  //
                is_kind(p.kind, relu), select(gate > 0.0f, 1.0f, positive),          //
                is_kind(p.kind, relu2), 2.0f * positive,                             //
                through_sigmoid(p.alpha * gate, p.alpha));
}

struct ActivateBackward {
  Var column{"column"}, row{"row"};
  Expr kind;
  RDom along;
  /// The gate's gradient, the up's gradient, weight * hidden, and grad * hidden.
  Func terms{"terms"};
  Expr hidden;
  Func dot{"dot"}, weight_gradient{"weight_gradient"};
};

/// `grad` is the hidden row's gradient before its routing weight. So its dot product with the
/// hidden row is that weight's gradient, but for the down bias's share, `bias_term`.
inline ActivateBackward activate_backward(const Func& raw_gate, const Func& raw_up,
                                          const Func& grad, const Func& weights,
                                          const Func& bias_term, const Expr& width,
                                          const ActivationParameters& p,
                                          Expr (*sigmoid)(const Expr&) = algorithms::sigmoid) {
  ActivateBackward s;
  s.kind = p.kind;
  const Expr gate = raw_gate(s.column, s.row);
  const Expr up = raw_up(s.column, s.row);
  const Expr cut_gate = at_most(gate, p.limit);
  const Expr offset = select(is_kind(p.kind, Activation::gpt_oss), 1.0f, 0.0f);
  const Expr factor = at_least(at_most(up, p.limit), -p.limit) + offset;
  // The activation with nothing to cut and a factor of 1.
  const Expr curve =
      gated_activation(cut_gate, 1.0f - offset, {p.kind, p.alpha, Float(32).max()}, sigmoid);
  const Expr hidden = s.hidden = curve * factor;
  const Expr weighted = weights(s.row) * grad(s.column, s.row);
  s.terms(s.column, s.row) = {
      select(gate > p.limit, 0.0f, weighted * factor * activation_slope(cut_gate, p, sigmoid)),
      select(abs(up) > p.limit, 0.0f, weighted * curve), weights(s.row) * hidden,
      grad(s.column, s.row) * hidden};

  s.along = RDom(0, width, "along");
  s.dot(s.row) = bias_term(s.row);
  s.dot(s.row) += s.terms(s.along, s.row)[3];
  s.weight_gradient(s.row) = s.dot(s.row);
  return s;
}

}  // namespace halmoe::algorithms
