// Brings a view to the shape or the dtype that the library takes.
#pragma once

#include <optional>

#include "python/src/arrays/arrays.h"
#include "runtime/src/core/arithmetic.h"

namespace halmoe::python {

using internal::leading_axes;

/// [B, T, D] as [B * T, D], if the strides allow it.
std::optional<Tensor> merge_leading_axes(const Tensor& view);

/// A contiguous copy of `object`, whose view is `view`. `dtype` is its own, or float32.
ImportedArray dense_copy(nb::handle object, const ConstTensor& view, DType dtype);

}  // namespace halmoe::python
