// silu, gelu_tanh and gpt_oss as one formula, gate * sigmoid(u), for the epilogues of matmuls on a
// device. Branches would take more registers than a tile's sums leave.
#pragma once

#include "generators/algorithms/activation_backward.h"

namespace halmoe::algorithms {

struct SigmoidGate {
  Expr u, rate;  ///< The second is how fast u changes with the gate.

  /// The gate is already within its limit.
  SigmoidGate(const Expr& gate, const ActivationParameters& p) {
    using enum Activation;
    const Expr is_cubic = is_kind(p.kind, gelu_tanh);
    const Expr linear = select(is_kind(p.kind, gpt_oss), p.alpha, 1.0f);
    u = select(is_cubic, 1.59576912f + 0.07135482f * gate * gate, linear) * gate;
    rate = select(is_cubic, 1.59576912f + 3 * 0.07135482f * gate * gate, linear);
  }
};

/// `gated_activation` for those three.
inline Expr sigmoid_gated(const Expr& raw_gate, const Expr& up, const ActivationParameters& p) {
  const Expr gate = at_most(raw_gate, p.limit);
  return gate * sigmoid_on_device(SigmoidGate(gate, p).u) *
         (at_least(at_most(up, p.limit), -p.limit) + offset_of_up(p));
}

}  // namespace halmoe::algorithms
