// Views of PyTorch's tensors, where reading their memory gives the right answer.
#pragma once

#include "python/src/arrays/arrays.h"
#include "python/src/arrays/torch_modes.h"

namespace halmoe::python {

/// Throws for a tensor whose memory is missing or is not all that there is to it: one that is being
/// traced, transformed or differentiated, or whose class computes in a way of its own.
ImportedArray import_torch(nb::handle tensor, const TorchModes& modes);

/// The view alone, with none of those checks.
ImportedArray export_from_torch(nb::handle tensor);

}  // namespace halmoe::python
