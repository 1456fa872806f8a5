// Views of Python's arrays. Only what is not an array yet, such as a list, is copied.
#pragma once

#include <optional>

#include "python/src/arrays/frameworks.h"
#include "python/src/arrays/torch_modes.h"

namespace halmoe::python {

struct ImportedArray {
  Tensor view;
  bool is_writable;
  /// Keeps the memory alive, where the array itself does not.
  nb::object owner;
};

/// Reads the arrays of one call. An Error's message is a predicate, for the caller to put the
/// argument's name before.
class ArrayImporter {
 public:
  /// Takes a NumPy array, a PyTorch tensor, anything with DLPack or `__array__`, or a literal.
  ImportedArray import(nb::handle object, bool is_written);

 private:
  void check_entries(nb::handle sequence, int depth);

  std::optional<TorchModes> modes_;  ///< Asked for at the first tensor.
};

/// Whether it is a Python number, a range, or a list or tuple. These have no dtype of their own.
bool is_literal(nb::handle object);

/// For what `new_array` returns, which needs no checks.
Tensor view_of_new_array(nb::handle array);

ImportedArray import_numpy(nb::handle array);

void check_rank(int rank);
[[noreturn]] void refuse_dtype(nb::handle array);
[[noreturn]] void refuse_object(nb::handle object);

}  // namespace halmoe::python
