// The layer's forward pass, for weights in place and packed alike.
#pragma once

#include "runtime/src/layer/layer_weights.h"

namespace halmoe::internal {

/// One call's tensors.
struct Batch {
  const ConstTensor& x;
  const ConstTensor& expert_ids;
  const ConstTensor& weights;
  const std::optional<ConstTensor>& addend;
  const Tensor& out;
};

/// Checks the batch, and runs it.
void forward(Call& call, const LayerWeights& layer, const Batch& batch);

}  // namespace halmoe::internal
