// Device tensors run on PyTorch's current stream, with memory from its allocator.
#pragma once

#include "halmoe/context.h"
#include "python/src/arrays/frameworks.h"

namespace halmoe::python {

/// This thread's Context for a call on `device`. Call it with the GIL.
Context& cuda_context(Device device);

/// One of a device Plan's arrays, as a new tensor.
nb::object copy_from_plan(const ConstTensor& values);

}  // namespace halmoe::python
