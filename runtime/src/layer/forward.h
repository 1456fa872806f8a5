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
  std::optional<Tensor> pre_activations;
};

/// Checks all but the values of the ids.
void check_tokens(const Checker& check, const LayerSpec& spec, const ConstTensor& x,
                  const ConstTensor& expert_ids, const ConstTensor& weights);
void check_pre_activations(const Checker& check, const LayerSpec& spec,
                           const ConstTensor& expert_ids, const ConstTensor& pre_activations);
/// All but the values of the ids.
void check_batch(const Checker& check, const LayerWeights& layer, const Batch& batch);

/// Checks the batch, and runs it.
void forward(Call& call, const LayerWeights& layer, const Batch& batch);

}  // namespace halmoe::internal
