// The tensors of one call of the layer, and their checks.
#pragma once

#include "halmoe/gradients.h"
#include "runtime/src/core/arguments/layer_weights.h"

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

/// The same for the backward pass.
struct BackwardBatch {
  const ConstTensor& x;
  const ConstTensor& expert_ids;
  const ConstTensor& weights;
  const ConstTensor& pre_activations;
  const ConstTensor& grad;
  const MoeGradients& out;
};

/// Checks all but the values of the ids.
void check_tokens(const Checker& check, const LayerSpec& spec, const ConstTensor& x,
                  const ConstTensor& expert_ids, const ConstTensor& weights);
void check_pre_activations(const Checker& check, const LayerSpec& spec,
                           const ConstTensor& expert_ids, const ConstTensor& pre_activations);
/// All but the values of the ids.
void check_batch(const Checker& check, const LayerSpec& spec, const Batch& batch);

}  // namespace halmoe::internal
