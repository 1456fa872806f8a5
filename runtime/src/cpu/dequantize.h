// The exact values of quantised weights.
#pragma once

#include "runtime/src/core/arguments/quantized_matrix.h"

namespace halmoe::internal::cpu {

/// `out` is float32 with dense rows, and of the weights' shape.
void dequantize(const Executor& serial, const QuantizedMatrix& weights, const Matrix& out);

void dequantize(Call& call, const QuantizedTensor& w, const Tensor& out);

}  // namespace halmoe::internal::cpu
