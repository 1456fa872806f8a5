// The process's environment variables.
#pragma once

#include <cstdlib>
#include <string_view>

namespace halmoe::internal::platform {

/// Empty if the variable is not set.
inline std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace halmoe::internal::platform
