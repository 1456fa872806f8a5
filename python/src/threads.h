// Each Python thread's Context.
#pragma once

#include "halmoe/context.h"

namespace halmoe::python {

/// Call it with the GIL. It runs on PyTorch's threads where PyTorch is loaded.
Context& thread_context();

}  // namespace halmoe::python
