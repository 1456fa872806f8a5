// The activation alone, for halmoe.torch to run between other matmuls. It is no public interface,
// and so that the Python module can include this, it names no Halide type.
#pragma once

#include "halmoe/layer.h"

namespace halmoe::internal::cuda {

/// [R, H], from `projected`: [R, 2H] in the order that the gating gives, or [R, H] without a gate.
Dims activate_shape(const ConstTensor& projected, const ExpertsOptions& options);

void activate(Context& context, const ConstTensor& projected, const Tensor& out,
              const ExpertsOptions& options);

/// The gradient of `projected`, from that of the result.
void activate_backward(Context& context, const ConstTensor& projected, const ConstTensor& grad,
                       const Tensor& out, const ExpertsOptions& options);

}  // namespace halmoe::internal::cuda
