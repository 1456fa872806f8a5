// The matmuls on tensor cores. Their operands are of one 16-bit type, and in rows of whole,
// aligned vectors; others are copied into such rows first. Nothing here may be empty.
#pragma once

#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/groups.h"

namespace halmoe::internal::cuda {

/// Row r is x[r / uses] @ weights[expert of r] + bias[expert of r], or zeros if it has no expert.
struct Projection {
  Matrix x;
  int64_t uses = 1;  ///< Or for `multiply_by_tiles`, 0 if the rows of `x` are sorted.
  Stack weights;     ///< [K, N]
  std::optional<Matrix> bias;
};

/// Whether the kernels can take it where it lies. Hopper's copy engine has no negative strides.
bool is_tileable(const Stack& stack);

/// `out` has the dtype of the weights or float32, and is wide: it may have columns
/// past the last, to fill a vector.
void multiply_by_tiles(Groups& groups, const Projection& projection, const Matrix& out);

/// Lists the tiles, unless that is done.
const Matrix& tiles_of(Groups& groups);

/// A layer's activated rows, in the workspace, if one kernel can make them from the weights where
/// they lie, and write `saved`. The halves differ only in their weights and biases, if there is a
/// gate.
std::optional<Matrix> multiply_and_activate(Groups& groups, Projection gate, Projection up,
                                            const LayerSpec& spec,
                                            const std::optional<Matrix>& saved);

/// In the workspace. Those that are not wanted are empty.
struct FusedGradients {
  Matrix of_projected, weighted_hidden;
  Matrix of_weights;  ///< float32. The sum of a row is its routing weight's gradient.
  int64_t uses = 0;   ///< As for GroupedRows, of the first two: one kernel leaves them sorted.
};

/// `activate_backward` of the product `of_hidden`, if one kernel can do both.
std::optional<FusedGradients> multiply_and_activate_backward(
    Groups& groups, const Projection& of_hidden, const LayerSpec& spec, const Matrix& projected,
    const Matrix& weights, const Wanted& wanted);

/// out[g] = factor * transpose(left) @ right, over group g. Only float16 takes a factor.
void wgrad_by_tiles(Groups& groups, DType type, const GroupedRows& left, const GroupedRows& right,
                    const std::optional<Matrix>& factor, const Stack& out);

}  // namespace halmoe::internal::cuda
