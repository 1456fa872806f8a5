/// @file
/// The one exception that halmoe throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace halmoe {

/// What was wrong in a call that threw an Error.
enum class ErrorKind : std::uint8_t {
  value,   ///< A shape or an option.
  type,    ///< A dtype.
  index,   ///< The value of an index.
  memory,  ///< An allocation failed.
  device,  ///< The CUDA driver is missing, or refused a call. The output may be partly written.
};

/// What a failed call throws. Unless its kind is `device`, no output has been written. The message
/// names the operation and the argument.
class Error : public std::runtime_error {
 public:
  /// An error whose `what()` is `message`.
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  /// What was wrong.
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace halmoe
