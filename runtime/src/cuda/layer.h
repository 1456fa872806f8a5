// The layer on a device. Its rows stay in assignment order: tensor cores read and write them
// through the sorted order, and vectors need no sorting.
#pragma once

#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/cuda/multiplier.h"

namespace halmoe::internal::cuda {

/// The `operand_type` of a layer's products, for this many assignments.
inline DType operand_type(const Queue& queue, const WeightsInPlace& layer, DType x, int64_t rows) {
  return operand_type(queue, rows, layer.spec().experts, narrowest_for(x, layer.spec().precision),
                      {layer.input(0).dtype(), layer.input(1).dtype(), layer.down().dtype()});
}

/// The share of `projected` that one of the layer's input matrices makes.
inline Matrix columns_of_part(const WeightsInPlace& layer, const Matrix& projected, int part) {
  const int64_t width = projected.columns / layer.input_matrices();
  return projected.column_block({part * width, (part + 1) * width});
}

/// Both run a batch that is checked but for the values of its ids.
void moe(Call& call, const WeightsInPlace& layer, const Batch& batch);
void moe_backward(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch);

}  // namespace halmoe::internal::cuda
