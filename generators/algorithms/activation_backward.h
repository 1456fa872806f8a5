// The backward pass of what an expert does between its two matmuls, in float32.
#pragma once

#include "generators/algorithms/activation.h"

namespace halmoe::algorithms {

/// An activation's function of the gate, which is already within its limit, and its derivative.
struct Curve {
  Expr value, slope;

  /// Of gate * sigmoid(u), where `s` is that sigmoid, and u changes with the gate at this rate.
  static Curve through_sigmoid(const Expr& gate, const Expr& s, const Expr& rate) {
    return {gate * s, s + gate * s * (1.0f - s) * rate};
  }
};

inline Expr offset_of_up(const ActivationParameters& p) {
  return select(is_kind(p.kind, Activation::gpt_oss), 1.0f, 0.0f);
}

inline Curve activation_curve(const Expr& gate, const ActivationParameters& p,
                              Expr (*sigmoid)(const Expr&)) {
  using enum Activation;
  const auto through_sigmoid = [&](const Expr& u, const Expr& rate) {
    return Curve::through_sigmoid(gate, sigmoid(u), rate).slope;
  };
  const Expr density = 0.39894228f * exponential(-0.5f * gate * gate);
  const Expr twice_u = 1.59576912f * (gate + 0.044715f * gate * gate * gate);
  const Expr twice_u_rate = 1.59576912f * (1.0f + 3 * 0.044715f * gate * gate);
  const Expr positive = at_least(gate, 0.0f);
  // The value is the activation with nothing to cut and a factor of 1.
  return {
      gated_activation(gate, 1.0f - offset_of_up(p), {p.kind, p.alpha, Float(32).max()}, sigmoid),
      select(is_kind(p.kind, silu), through_sigmoid(gate, 1.0f),                  //
             is_kind(p.kind, gelu), normal_cdf(gate) + gate * density,            //
             is_kind(p.kind, gelu_tanh), through_sigmoid(twice_u, twice_u_rate),  //
             is_kind(p.kind, relu), select(gate > 0.0f, 1.0f, positive),          //
             is_kind(p.kind, relu2), 2.0f * positive,                             //
             through_sigmoid(p.alpha * gate, p.alpha))};
}

/// Of one element. The routing weight's gradient is the sum of `of_weight` along the row.
struct ActivationGradients {
  Expr of_gate, of_up, weighted_hidden, of_weight;
  Expr hidden;
};

/// `grad` is the hidden element's gradient before its routing weight.
inline ActivationGradients activation_gradients(const Expr& gate, const Expr& up, const Expr& grad,
                                                const Expr& weight, const ActivationParameters& p,
                                                const std::function<Curve(const Expr&)>& curve_at) {
  const Curve curve = curve_at(at_most(gate, p.limit));
  const Expr factor = at_least(at_most(up, p.limit), -p.limit) + offset_of_up(p);
  const Expr hidden = curve.value * factor;
  const Expr weighted = weight * grad;
  return {select(gate > p.limit, 0.0f, weighted * factor * curve.slope),
          select(abs(up) > p.limit, 0.0f, weighted * curve.value), weight * hidden, grad * hidden,
          hidden};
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
  const ActivationGradients terms = activation_gradients(
      raw_gate(s.column, s.row), raw_up(s.column, s.row), grad(s.column, s.row), weights(s.row), p,
      [&](const Expr& gate) { return activation_curve(gate, p, sigmoid); });
  s.hidden = terms.hidden;
  s.terms(s.column, s.row) = {terms.of_gate, terms.of_up, terms.weighted_hidden, terms.of_weight};

  s.along = RDom(0, width, "along");
  s.dot(s.row) = bias_term(s.row);
  s.dot(s.row) += s.terms(s.along, s.row)[3];
  s.weight_gradient(s.row) = s.dot(s.row);
  return s;
}

}  // namespace halmoe::algorithms
