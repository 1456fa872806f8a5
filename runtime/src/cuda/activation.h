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
  /// The matrix whose even columns are `gate`.
  static Matrix interleaved(Matrix gate) {
    gate.columns *= 2;
    gate.column_stride /= 2;
    return gate;
  }
};

/// To their columns of `projected`.
void copy_gate_and_up(const Queue& queue, const GateAndUp& rows, const Matrix& projected,
                      Gating gating);

/// Rows of the same dtype, in the workspace.
Matrix activate(Queue& queue, const LayerSpec& spec, const GateAndUp& rows);

/// The same for rows in which the gate and the up take turns. `apart` gets them side by side.
Matrix activate_pairs(Queue& queue, const LayerSpec& spec, const Matrix& pairs,
                      const std::optional<Matrix>& apart);

/// In the workspace. The rows of those that are not wanted overlap.
struct ActivationGradients {
  Matrix of_projected;
  /// The activated rows, and the same times their routing weights.
  Matrix hidden, weighted_hidden;
};

struct Wanted {
  bool of_projected, hidden, weighted_hidden;
  int64_t spare_columns = 0;  ///< For the caller, past the end of each row of the first.
};

/// `grad` is that of the activated rows before their routing weights.
ActivationGradients activate_backward(Queue& queue, const LayerSpec& spec, const Matrix& projected,
                                      const Matrix& grad, const Matrix& weights,
                                      const Wanted& wanted);

}  // namespace halmoe::internal::cuda
