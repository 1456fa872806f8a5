// A thread's floating-point control register, which would otherwise decide a result's bits.
#pragma once

#include <cstdint>

namespace halmoe::internal::platform {

/// Until it is destroyed, this thread rounds to nearest even and traps on nothing.
class FloatMode {
 public:
  /// How subnormals are treated. A call follows its caller in this, on every thread.
  enum class Flushing : std::uint32_t {};
  static Flushing flushing();

  explicit FloatMode(Flushing flushing);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
  std::uint32_t before_;
  bool is_changed_;
};

}  // namespace halmoe::internal::platform
