/// @file
/// Views of the caller's memory. They own nothing.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <ranges>
#include <span>

#include "halmoe/dtype.h"

namespace halmoe {

/// The most axes that a tensor may have.
inline constexpr int kMaxRank = 16;

/// Sizes, strides or axis numbers: up to kMaxRank of them, held without allocating.
class Dims {
 public:
  /// No values, which is the shape of a scalar.
  Dims() = default;
  /// Copies a list, such as `{2, 3}`.
  Dims(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  /// Copies any range of integers.
  template <std::ranges::range Values>
    requires std::integral<std::ranges::range_value_t<Values>>
  Dims(const Values& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  /// Appends a value, or throws an Error if there are kMaxRank already.
  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw_too_long();
    values_[size_++] = value;
  }

  /// The number of values.
  [[nodiscard]] int size() const { return size_; }
  /// Whether there are no values.
  [[nodiscard]] bool empty() const { return size_ == 0; }
  /// The value for `axis`, which is not checked.
  [[nodiscard]] std::int64_t operator[](int axis) const { return values_[axis]; }
  /// The value for `axis`, to write. The axis is not checked.
  std::int64_t& operator[](int axis) { return values_[axis]; }
  /// Points to the first value.
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  /// Points past the last value.
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }

  /// Whether both hold the same values in the same order.
  friend bool operator==(const Dims& a, const Dims& b) {
    return std::ranges::equal(a.span(), b.span());
  }

 private:
  [[nodiscard]] std::span<const std::int64_t> span() const { return {begin(), end()}; }
  [[noreturn]] static void throw_too_long();

  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// Prints as [2, 3].
std::ostream& operator<<(std::ostream& stream, const Dims& dims);

/// The kind of device that holds a tensor. The values are DLPack's.
enum class DeviceType : std::uint8_t { cpu = 1, cuda = 2 };

/// Where a tensor's memory is.
struct Device {
  DeviceType type = DeviceType::cpu;  ///< The host, or a CUDA device.
  int index = 0;                      ///< The number of the CUDA device.

  /// Whether the type and the index are both equal.
  friend bool operator==(const Device&, const Device&) = default;
};

/// DLPack's DLTensor, whichever header declared it.
template <class T>
concept DLTensorLike = requires(const T& t) {
  t.data;
  t.device.device_type;
  t.dtype.lanes;
  t.byte_offset;
};

/// A view of a tensor that is only read. Strides count elements, and may be zero or negative.
class ConstTensor {
 public:
  /// Views the memory at `data`. Without strides, the tensor is contiguous and row-major.
  ConstTensor(const void* data, DType dtype, const Dims& shape, const Dims& strides = {},
              Device device = {});

  /// Views a DLTensor's data, and copies its shape and strides.
  template <DLTensorLike T>
  ConstTensor(const T& t)
      : ConstTensor(t.data ? static_cast<const std::byte*>(t.data) + t.byte_offset : nullptr,
                    dlpack_dtype(t.dtype.code, t.dtype.bits, t.dtype.lanes),
                    std::span(t.shape, std::max<int>(t.ndim, 0)),
                    std::span(t.strides, t.strides ? std::max<int>(t.ndim, 0) : 0),
                    dlpack_device(static_cast<int>(t.device.device_type), t.device.device_id)) {}

  /// The address of the element whose indices are all 0.
  [[nodiscard]] const void* data() const { return data_; }
  /// The type of the elements.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Where the memory is.
  [[nodiscard]] Device device() const { return device_; }
  /// The number of axes.
  [[nodiscard]] int rank() const { return shape_.size(); }
  /// The size of each axis.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  /// The step along each axis, in elements.
  [[nodiscard]] const Dims& strides() const { return strides_; }

 private:
  static DType dlpack_dtype(int code, int bits, int lanes);
  static Device dlpack_device(int type, int index);

  const void* data_;
  DType dtype_;
  Device device_;
  Dims shape_;
  Dims strides_;
};

/// A view of a tensor that may be written.
class Tensor : public ConstTensor {
 public:
  /// Views the memory at `data`. Without strides, the tensor is contiguous and row-major.
  Tensor(void* data, DType dtype, const Dims& shape, const Dims& strides = {}, Device device = {})
      : ConstTensor(data, dtype, shape, strides, device) {}

  /// Views a DLTensor's data, and copies its shape and strides.
  template <DLTensorLike T>
  Tensor(const T& t) : ConstTensor(t) {}

  /// The address of the element whose indices are all 0, to write.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same pointer, writable.
  [[nodiscard]] void* data() const { return const_cast<void*>(ConstTensor::data()); }
};

}  // namespace halmoe
