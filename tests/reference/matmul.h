// gather_mm and the grouped matmul's weight gradient as plain float64 loops.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

/// float64, or complex128.
Array gather_mm(const Array& lhs, const Array& rhs, const GatherMmOptions& options);

Array grouped_mm_wgrad(const Array& x, const Array& grad, const Array& offsets);

}  // namespace halmoe::reference
