// Libraries that are opened as the program runs.
#pragma once

#include <dlfcn.h>

namespace halmoe::internal::platform {

/// It stays loaded until the process ends.
class DynamicLibrary {
 public:
  explicit DynamicLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {}

  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }
  /// Why the last library that this thread asked for is not open.
  [[nodiscard]] static const char* last_error() { return dlerror(); }

  /// Null if the library lacks it.
  [[nodiscard]] void* symbol(const char* name) const { return dlsym(handle_, name); }

 private:
  void* handle_;
};

}  // namespace halmoe::internal::platform
