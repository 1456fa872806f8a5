// The activation between a layer's products, where it is not fused into the first.
#pragma once

#include "runtime/src/core/arguments/layer_weights.h"
#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

/// The columns of a matrix that are the gate's and the up's. Without a gate, both are the same.
struct GateAndUp {
  Matrix gate;
  Matrix up;

  static GateAndUp of(const Matrix& projected, Gating gating);
};

/// Rows of the same dtype, in the workspace.
Matrix activate(Queue& queue, const LayerSpec& spec, const GateAndUp& rows);

/// The gradient of `projected`, from that of the activated rows before their routing weights.
Matrix activate_backward(Queue& queue, const LayerSpec& spec, const Matrix& projected,
                         const Matrix& grad, const Matrix& weights);

}  // namespace halmoe::internal::cuda
