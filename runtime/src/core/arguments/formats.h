// The check that a shape suits a format.
#pragma once

#include "halmoe/quantized.h"
#include "layouts/block_layout.h"
#include "runtime/src/core/matrix.h"

namespace halmoe::internal {

/// `quantized_shape`. An error reads `subject`, and then the shape.
Dims stored_shape(const Checker& check, const char* subject, const Dims& shape, QuantFormat format);

}  // namespace halmoe::internal
