// The matmuls on tensor cores. Their operands are of one 16-bit `type`, and in rows of whole,
// aligned vectors; others are copied into such rows first. Nothing here may be empty.
#pragma once

#include "runtime/src/core/arguments/layer_weights.h"
#include "runtime/src/cuda/groups.h"

namespace halmoe::internal::cuda {

/// Row r is x[r / uses] @ weights[expert of r] + bias[expert of r], or zeros if it has no expert.
struct Projection {
  Matrix x;
  int64_t uses = 1;
  Stack weights;  ///< [K, N]
  std::optional<Matrix> bias;
};

/// `type` is that of the weights. `out` is of that or of float32, and is wide: it may have columns
/// past the last, to fill a vector.
void multiply_by_tiles(Groups& groups, const Projection& projection, const Matrix& out);

/// Whether one kernel can make both halves of a gated layer's first product, and activate them.
/// Interleaved weights are given as both.
bool can_fuse_gate(const Stack& gate, const Stack& up, int64_t expert_width);

/// `gate.bias` covers both halves. Returns rows in the workspace.
Matrix multiply_and_activate(Groups& groups, const Projection& gate, const Stack& up,
                             const LayerSpec& spec);

/// out[g] = transpose(left) @ right, over group g of rows that are in order.
void wgrad_by_tiles(Groups& groups, DType type, const Matrix& left, const Matrix& right,
                    const Stack& out);

}  // namespace halmoe::internal::cuda
