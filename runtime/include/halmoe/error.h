// The one exception that halmoe throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace halmoe {

enum class ErrorKind : std::uint8_t {
  value,   ///< A shape or an option.
  type,    ///< A dtype.
  index,   ///< The value of an index.
  memory,  ///< An allocation failed.
  device,  ///< The CUDA driver is missing, or refused a call. The output may be partly written.
};

/// Thrown before any output is written. The message names the operation and the argument.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace halmoe
