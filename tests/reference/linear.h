// `linear` and its backward pass as plain float64 loops.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

Array linear(const Array& x, const Array& w, const LinearOptions& options);

struct LinearGradientValues {
  Array x, w, bias;
};

LinearGradientValues linear_backward(const Array& x, const Array& w, const Array& grad,
                                     const LinearOptions& options);

}  // namespace halmoe::reference
