// Between floats and blocks. The front ends have checked everything but the values.
#pragma once

#include "halmoe/quantized.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::cpu {

void quantize(Call& call, const ConstTensor& w, QuantFormat format, const Tensor& out);

}  // namespace halmoe::internal::cpu
