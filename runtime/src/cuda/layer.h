// The layer on a device. Its rows stay in assignment order: tensor cores read and write them
// through the sorted order, and vectors need no sorting.
#pragma once

#include <functional>

#include "runtime/src/core/arguments/adapters.h"
#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/cuda/matmul/multiplier.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {

/// The `operand_type` of a layer's products, for this many assignments.
inline DType operand_type(const Queue& queue, const WeightsInPlace& layer, DType x, int64_t rows) {
  return operand_type(queue, rows, layer.spec().experts, narrowest_for(x, layer.spec().precision),
                      {layer.input(0).dtype(), layer.input(1).dtype(), layer.down().dtype()});
}

/// The share of `projected` that one of a layer's `parts` input matrices makes.
inline Matrix columns_of_part(int parts, const Matrix& projected, int part) {
  const int64_t width = projected.columns / parts;
  return projected.column_block({part * width, (part + 1) * width});
}

/// Some tokens of a Batch.
struct Chunk {
  Matrix x;
  RoutedRows routing;  ///< All but its rows.
  std::optional<Matrix> saved;
  Matrix out;
};

/// Runs a batch in chunks whose rows of `type` fit a bounded workspace, rehearsed.
void for_each_chunk(Queue& queue, const LayerSpec& spec, const Batch& batch, DType type,
                    const std::function<void(const Chunk&)>& run);

/// What the backward pass needs of a layer's weights.
struct BackwardWeights {
  static constexpr int kDown = -1;

  const LayerSpec& spec;
  int input_matrices;
  std::optional<Matrix> down_bias;
  DType type;  ///< The `operand_type`.
  /// By an input matrix, or by kDown. With adapters, it may be given more rows for each expert.
  std::function<TransposedProduct(int, std::span<const Stack> below)> product;
  Adapters adapters;          ///< Never with a `type` of float16.
  std::optional<Stack> down;  ///< If it is floats in place, with no adapters.
};

/// These run a batch that is checked but for the values of its ids.
void moe(Call& call, const WeightsInPlace& layer, const Batch& batch);
void moe_backward(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch);
void moe_backward(Queue& queue, const BackwardWeights& layer, const BackwardBatch& batch);

}  // namespace halmoe::internal::cuda
