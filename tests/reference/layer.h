// The grouped matmul and the layer as plain float64 loops.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

Array grouped_mm(const Array& x, const Array& w, const Array& offsets);

/// Gate and up are in one tensor: `options.up` is not read.
Array moe(const Array& x, const Array& expert_ids, const Array& weights, const Array& gate_up,
          const Array& down, const MoeOptions& options = {});

}  // namespace halmoe::reference
