// Records as floats again, a bounded slice at a time. The backward pass multiplies by those.
#pragma once

#include "runtime/src/cuda/matmul/multiplier.h"
#include "runtime/src/cuda/packed/matrices.h"

namespace halmoe::internal::cuda {

/// The `operand_type` of gradients that go through packed weights. It is never float16, in which
/// they could overflow on the way.
DType widened_operand_type(const Queue& queue, int64_t rows, int64_t experts, DType narrowest);

/// `out` has whole steps of `records`, which are some of those of `weights`, on the device.
void widen(const Queue& queue, const RecordMatrices& weights, Buffer<3> records,
           const Matrix& column_factors, const Stack& out);

/// The rows of `below` follow those of `weights`. It is valid while both are.
TransposedProduct widened_product(const RecordMatrices& weights, std::span<const Stack> below = {});

}  // namespace halmoe::internal::cuda
