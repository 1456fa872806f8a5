// What `linear` on floats shares with `linear` on packed weights.
#pragma once

#include "halmoe/gradients.h"
#include "runtime/src/core/arguments/linear_arguments.h"
#include "runtime/src/cuda/matmul/multiplier.h"

namespace halmoe::internal::cuda {

/// If the Context asks for that.
void check_ids(Queue& queue, const LinearArguments& given);

/// `frozen` stands for weights that are not floats. `type` is the `operand_type`.
void linear_backward(Queue& queue, const LinearArguments& given, DType type,
                     const TransposedProduct& frozen, const ConstTensor& grad,
                     const LinearGradients& out);

}  // namespace halmoe::internal::cuda
