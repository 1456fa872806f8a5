// The layer's two passes, with the adapters that the Python package offers.
#pragma once

#include "halmoe/halmoe.h"
#include "runtime/src/core/adapters.h"

namespace halmoe::internal {

struct AdaptedExperts {
  const Experts& experts;
  Adapters adapters;

  /// The pre-activations include the adapters' terms.
  void forward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
               const ConstTensor& weights, const Tensor& out, const ForwardOptions& options) const;
  void backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                const ConstTensor& weights, const ConstTensor& pre_activations,
                const ConstTensor& grad, const MoeGradients& out) const;
};

/// `moe` and `moe_backward`, which take adapters only on the CPU.
void adapted_moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                 const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                 const Tensor& out, const MoeOptions& options, const Adapters& adapters);
void adapted_moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                          const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                          const ConstTensor& pre_activations, const ConstTensor& grad,
                          const MoeGradients& out, const ExpertsOptions& options,
                          const Adapters& adapters);

}  // namespace halmoe::internal
