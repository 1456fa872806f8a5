// NumPy and PyTorch, as far as the module uses them. It links neither, and never imports PyTorch.
#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include "halmoe/tensor.h"

namespace halmoe::python {

namespace nb = nanobind;

/// The handles live as long as the process.
struct Framework {
  nb::handle module;
  nb::handle array_type;
  nb::handle empty;

  [[nodiscard]] bool holds(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(array_type.ptr())) != 0;
  }
};

const Framework& numpy();

/// Null until the program has imported PyTorch.
const Framework* torch();

bool is_torch_tensor(nb::handle object);

nb::list list_of(const Dims& dims);

/// For the handler that caught `error` from one of PyTorch's allocators.
[[noreturn]] void rethrow_failed_allocation(const nb::python_error& error);

/// Uninitialised and contiguous: a PyTorch tensor on `device`, or else a NumPy array.
nb::object new_array(bool is_torch, DType dtype, const Dims& shape, Device device = {});

}  // namespace halmoe::python
