// The grouped matmul and the layer as plain float64 loops.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

Array grouped_mm(const Array& x, const Array& w, const Array& offsets);

/// Gate and up are in one tensor: `options.up` is not read.
Array moe(const Array& x, const Array& expert_ids, const Array& weights, const Array& gate_up,
          const Array& down, const MoeOptions& options = {});

/// [T * k, 2H], and zeros for an unrouted assignment.
Array pre_activations(const Array& x, const Array& expert_ids, const Array& gate_up,
                      const MoeOptions& options);

struct LayerGradients {
  Array x, weights, gate_up, down, gate_up_bias, down_bias;
};

LayerGradients moe_backward(const Array& x, const Array& expert_ids, const Array& weights,
                            const Array& gate_up, const Array& down, const Array& pre_activations,
                            const Array& grad, const MoeOptions& options);

}  // namespace halmoe::reference
