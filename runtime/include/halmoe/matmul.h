// Matmuls in which each row has its own right-hand matrix.
#pragma once

#include "halmoe/context.h"
#include "halmoe/tensor.h"
#include "halmoe/weights.h"

namespace halmoe {

/// Multiplies group e of the rows of `x` [R, K] by w[e] of `w` [E, K, N], into `out` [R, N].
/// `offsets` [E] holds the groups' ends, and rows past the last end give zeros. `w` has the dtype
/// of `x`, or is half precision under float32.
void grouped_mm(Context& context, const ConstTensor& x, const Weights& w,
                const ConstTensor& offsets, const Tensor& out);
Dims grouped_mm_shape(const ConstTensor& x, const Weights& w);

}  // namespace halmoe
