// The matmuls on the CPU. The front ends have checked everything but the values of indices.
#pragma once

#include "runtime/src/core/arguments/gather_mm_layout.h"
#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal::cpu {

void grouped_mm(Call& call, const ConstTensor& x, const WeightSet& weights,
                const ConstTensor& offsets, const Tensor& out);
void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out);
void gather_mm(Call& call, const GatherMmLayout& layout, const Tensor& out);

}  // namespace halmoe::internal::cpu
