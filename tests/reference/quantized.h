// GGUF's block formats, a value at a time.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

/// Any levels, under block scales that keep the values small.
Array random_blocks(Random& random, QuantFormat format, const Dims& shape);

Array dequantize(const Array& bytes, QuantFormat format, const Dims& shape);

}  // namespace halmoe::reference
