// An Experts' two passes, with the adapters that the Python package offers.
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

}  // namespace halmoe::internal
