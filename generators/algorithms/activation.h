// What an expert does between its two matmuls, in float32.
#pragma once

#include "generators/algorithms/floats.h"
#include "halmoe/activation.h"

namespace halmoe::algorithms {

struct ActivationParameters {
  Expr kind;  ///< An Activation.
  Expr alpha;
  Expr limit;  ///< Infinity for none.
};

inline Expr is_kind(const Expr& kind, Activation activation) {
  return kind == static_cast<int>(activation);
}

/// A device has instructions for e^x and 1 / x, which keep NaN and infinity, and are right to a few
/// units in the last place.
inline Expr sigmoid_on_device(const Expr& x) {
  return fast_inverse(1.0f + exp(-x));
}

inline Expr gated_activation(const Expr& raw_gate, const Expr& raw_up,
                             const ActivationParameters& p,
                             Expr (*sigmoid)(const Expr&) = algorithms::sigmoid) {
  using enum Activation;
  const Expr gate = at_most(raw_gate, p.limit);
  const Expr up = at_least(at_most(raw_up, p.limit), -p.limit);
  const Expr positive = at_least(gate, 0.0f);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which vectorises well.
  const Expr twice_u = 1.59576912f * (gate + 0.044715f * gate * gate * gate);
  return select(is_kind(p.kind, silu), gate * sigmoid(gate) * up,          //
                is_kind(p.kind, gelu), gate * normal_cdf(gate) * up,       //
                is_kind(p.kind, gelu_tanh), gate * sigmoid(twice_u) * up,  //
                is_kind(p.kind, relu), positive * up,                      //
                is_kind(p.kind, relu2), positive * positive * up,          //
                gate * sigmoid(p.alpha * gate) * (up + 1.0f));
}

struct Activate {
  Var column{"column"}, row{"row"};
  Expr kind;
  Func out{"activated"};
};

/// Gating is a matter of the two inputs' strides: an ungated expert has an `up` of ones.
inline Activate activate(const Func& gate, const Func& up, const ActivationParameters& p,
                         DType to = DType::f32) {
  Activate s;
  s.kind = p.kind;
  s.out(s.column, s.row) =
      narrow(to, gated_activation(gate(s.column, s.row), up(s.column, s.row), p));
  return s;
}

}  // namespace halmoe::algorithms
