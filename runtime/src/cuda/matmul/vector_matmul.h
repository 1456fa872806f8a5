// The matmuls in float32 arithmetic, for any card, dtype and strides. They read an expert once for
// each of its rows.
#pragma once

#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

/// Tile t is x[entry of t] @ weights[expert of t] + bias[expert of t], or zeros if either is out
/// of range.
struct Products {
  Stack x;  ///< Dense float32, as `as_dense` gives it.
  Indices entry_of_tile;
  int64_t tiles_per_entry = 0;  ///< If above 0, it stands for that table.
  Stack weights;
  Indices expert_of_tile;
  std::optional<Matrix> bias;
};

/// The tiles, one below the other, as float32 in the workspace.
Matrix multiply_by_vectors(Queue& queue, const Products& products);

/// out[g] = transpose(left) @ right, over the rows up to ends[g].
void wgrad_by_vectors(Queue& queue, const Matrix& left, const Matrix& right, const Matrix& ends,
                      const Stack& out);

}  // namespace halmoe::internal::cuda
