// C functions of the PyTorch that the program has loaded. The module does not link it.
#pragma once

#include <dlfcn.h>

namespace halmoe::python {

/// Sets `function`, and returns whether this release of PyTorch has it. The name is of PyTorch's
/// stable ABI or of OpenMP, so its arguments never change.
template <class Function>
bool load_from_torch(Function*& function, const char* name) {
  static void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  function = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  return function != nullptr;
}

/// Whether tensors are read and made through C where PyTorch allows. Tests turn it off, to run the
/// Python calls that older releases need.
inline bool& uses_torch_c_interfaces() {
  static bool is_on = true;
  return is_on;
}

}  // namespace halmoe::python
