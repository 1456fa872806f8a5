// Scatter and gather of checked windows, into an output that is not empty.
#pragma once

#include "runtime/src/core/arguments/windows.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::xla {

void scatter_on_cpu(Call& call, const Windows& windows, ReduceMode mode, const ConstTensor& dst,
                    const ConstTensor& src, const Tensor& out);
void gather_on_cpu(const Call& call, const Windows& windows, const ConstTensor& src,
                   const Tensor& out);

}  // namespace halmoe::internal::xla
