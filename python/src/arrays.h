// Views of Python's arrays. Nothing is copied.
#pragma once

#include "python/src/frameworks.h"

namespace halmoe::python {

struct ImportedArray {
  Tensor view;
  bool is_writable;
  /// Keeps the memory alive, where the array itself does not.
  nb::object owner;
};

/// Takes a NumPy array, a PyTorch tensor, anything with DLPack, or nested lists of numbers. An
/// Error's message is a predicate, for the caller to put the argument's name before.
ImportedArray import_array(nb::handle object);

/// For what `new_array` returns, which needs none of those checks.
Tensor view_of_new_array(nb::handle array);

}  // namespace halmoe::python
