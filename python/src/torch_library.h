// Functions of the PyTorch that the program has loaded. The module does not link it.
#pragma once

#include <dlfcn.h>

namespace halmoe::python {

/// Sets `function`, and returns whether this release of PyTorch has it.
template <class Function>
bool load_from_torch(Function*& function, const char* name) {
  static void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  function = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  return function != nullptr;
}

}  // namespace halmoe::python
