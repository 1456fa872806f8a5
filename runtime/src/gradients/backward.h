// The layer's backward pass.
#pragma once

#include "halmoe/gradients.h"
#include "runtime/src/layer/layer_weights.h"

namespace halmoe::internal {

/// One call's tensors.
struct BackwardBatch {
  const ConstTensor& x;
  const ConstTensor& expert_ids;
  const ConstTensor& weights;
  const ConstTensor& pre_activations;
  const ConstTensor& grad;
  const MoeGradients& out;
};

/// Runs a checked batch.
void backward(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch);

}  // namespace halmoe::internal
