// What DLPack leaves out of a PyTorch tensor: how much memory is behind it, and its lazy flags.
#pragma once

#include <optional>

#include "python/src/arrays/frameworks.h"

namespace halmoe::python {

struct TorchStorage {
  std::int64_t bytes = 0;
  /// Of the tensor's first element, in elements.
  std::int64_t offset = 0;
  /// PyTorch negates and conjugates by a flag, and leaves the memory as it was.
  bool is_negated = false;
  bool is_conjugated = false;
};

/// Empty for a tensor with no storage, such as a sparse one or a wrapper of `torch.vmap`.
std::optional<TorchStorage> storage_of(nb::handle tensor);

}  // namespace halmoe::python
