// `linear` on the CPU. The front ends have checked everything.
#pragma once

#include "halmoe/gradients.h"
#include "runtime/src/core/arguments/linear_arguments.h"

namespace halmoe::internal::cpu {

void linear(Call& call, const LinearArguments& given, const Tensor& out);
void linear_backward(Call& call, const LinearArguments& given, const ConstTensor& grad,
                     const LinearGradients& out);

}  // namespace halmoe::internal::cpu
