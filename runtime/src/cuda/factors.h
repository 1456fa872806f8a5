// An adapter's factors between the caller's dtype and strides, and those of the products. Each is
// [E, r, width].
#pragma once

#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

/// Dense and of `dtype`. It is a copy in the workspace unless `factor` is so already.
Stack dense_factor(Queue& queue, const ConstTensor& factor, DType dtype);

/// Such a copy, of `width` columns in which a gate and an up take turns. `factor` has some
/// `columns` of those two side by side, and the rest are zeros.
Stack paired_factor(Queue& queue, const ConstTensor& factor, DType dtype, Range columns,
                    int64_t width);

/// `convert`, from a dense factor.
void write_factor(const Queue& queue, const ConstTensor& dense, const ConstTensor& out);

}  // namespace halmoe::internal::cuda
