// The matmuls on a device. The front ends have checked everything but the values of indices.
#pragma once

#include "halmoe/gradients.h"
#include "halmoe/matmul.h"
#include "runtime/src/core/arguments/linear_arguments.h"

namespace halmoe::internal::cuda {

void grouped_mm(Call& call, const ConstTensor& x, const ConstTensor& w, const ConstTensor& offsets,
                const Tensor& out);
void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out);
void gather_mm(Call& call, const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
               const GatherMmOptions& options);

void linear(Call& call, const LinearArguments& given, std::optional<Precision> precision,
            const Tensor& out);
void linear_backward(Call& call, const LinearArguments& given, std::optional<Precision> precision,
                     const ConstTensor& grad, const LinearGradients& out);

}  // namespace halmoe::internal::cuda
