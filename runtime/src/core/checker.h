// Argument checks. They run in every build, and allocate only to report a failure.
#pragma once

#include <initializer_list>
#include <optional>
#include <sstream>

#include "halmoe/error.h"
#include "halmoe/tensor.h"
#include "runtime/src/core/arithmetic.h"
#include "runtime/src/core/dtypes.h"

namespace halmoe {

inline std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << name_of(dtype);
}

inline std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.type == DeviceType::cpu ? stream << "the CPU"
                                        : stream << "CUDA device " << device.index;
}

}  // namespace halmoe

namespace halmoe::internal {

/// Bounds sizes and strides on a device. It leaves 32-bit coordinates room to round up to a block,
/// and to count the halves of a float32.
inline constexpr int kDeviceSizeBits = 30;

/// An argument's name, and its position if it is one of a list.
struct Name {
  const char* text;
  int64_t position = -1;

  constexpr Name(const char* text, int64_t position = -1) : text(text), position(position) {}
};

std::ostream& operator<<(std::ostream& stream, const Name& name);

/// An input that an output must not overlap; null if it was not given.
struct NamedInput {
  Name name;
  const ConstTensor* tensor;

  NamedInput(Name name, const ConstTensor& given) : name(name), tensor(&given) {}
  NamedInput(Name name, const std::optional<ConstTensor>& given)
      : name(name), tensor(given ? &*given : nullptr) {}
};

/// Throws Errors that start with the operation's name.
class Checker {
 public:
  explicit constexpr Checker(const char* operation) : operation_(operation) {}

  /// For an operation whose kernels loop over whole axes, which must then leave room for tiles.
  [[nodiscard]] constexpr Checker tiled() const {
    Checker check = *this;
    check.is_tiled_ = true;
    return check;
  }

  /// For an operation that only copies its inputs, which may then lie at any host address.
  [[nodiscard]] constexpr Checker copying() const {
    Checker check = *this;
    check.needs_alignment_ = false;
    return check;
  }

  /// For an operation that also runs on CUDA: every tensor must be on `device`.
  [[nodiscard]] Checker on(Device device) const {
    Checker check = *this;
    check.offers_cuda_ = true;
    check.device_ = device.type == DeviceType::cpu ? Device{} : device;
    return check;
  }
  [[nodiscard]] Checker beside(const ConstTensor& first) const { return on(first.device()); }
  /// For a view that no kernel reads yet. The operation that takes it checks its device.
  [[nodiscard]] constexpr Checker anywhere() const {
    Checker check = *this;
    check.checks_device_ = false;
    return check;
  }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_cuda() const { return device_.type != DeviceType::cpu; }

  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) const {
    std::ostringstream message;
    ((message << operation_ << ": ") << ... << parts);
    throw Error(kind, message.str());
  }

  /// A failure is of the kind `value`.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) fail(ErrorKind::value, parts...);
  }

  /// Throws unless `device` is the operation's.
  void located(Name name, Device device) const;
  /// The view is sound: on the device, aligned, and within the size limits. Every tensor passes
  /// through here, directly or by one of the checks below, before its data is touched.
  void view(Name name, const ConstTensor& tensor) const;
  /// A view of float32, float16 or bfloat16.
  void floats(Name name, const ConstTensor& tensor) const;
  /// A view of any integer type.
  void integers(Name name, const ConstTensor& tensor) const;
  /// A view of this dtype and shape, which overlaps neither itself nor an input.
  void output(Name name, const ConstTensor& out, DType dtype, const Dims& shape,
              std::initializer_list<NamedInput> inputs) const;
  void apart(Name name, const ConstTensor& out, const NamedInput& input) const;

  /// `axes` spells the expected shape in letters, as in "[T, D]".
  void rank(Name name, const ConstTensor& tensor, int rank, const char* axes) const;
  void shape(Name name, const Dims& given, const Dims& expected, const char* axes) const;
  /// lowest <= value < 2^31, or the limit of the device.
  void count(const char* name, int64_t value, int64_t lowest = 0) const;

 private:
  [[nodiscard]] int size_bits() const { return is_cuda() ? kDeviceSizeBits : 31; }

  const char* operation_;
  Device device_;
  bool is_tiled_ = false;
  bool needs_alignment_ = true;
  bool offers_cuda_ = false;
  bool checks_device_ = true;
};

}  // namespace halmoe::internal
