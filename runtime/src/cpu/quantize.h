// Between floats and blocks. The front ends have checked everything but the values.
#pragma once

#include "halmoe/quantized.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::cpu {

inline constexpr int64_t kFp8BlockSide = 128;

bool is_written(QuantFormat format);

void quantize(Call& call, const ConstTensor& w, QuantFormat format, const Tensor& out);
void quantize_fp8(Call& call, const ConstTensor& w, const Tensor& out, const Tensor& scales);

}  // namespace halmoe::internal::cpu
