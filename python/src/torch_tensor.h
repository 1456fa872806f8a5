// Reads a PyTorch tensor without Python calls, which would cost more than a tiny kernel does.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "python/src/frameworks.h"

namespace halmoe::python {

struct TorchTensor {
  nb::dlpack::dltensor view;
  bool requires_grad;
  bool is_negated;
};

/// Empty if this release of PyTorch is laid out in another way, or the tensor has no plain view.
std::optional<TorchTensor> read_torch_tensor(nb::handle tensor);

}  // namespace halmoe::python
