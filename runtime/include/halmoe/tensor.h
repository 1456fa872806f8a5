// Views of the caller's memory. They own nothing.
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

inline constexpr int kMaxRank = 16;

/// Sizes, strides or axis numbers: up to kMaxRank of them, held without allocating.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  template <std::ranges::range Values>
    requires std::integral<std::ranges::range_value_t<Values>>
  Dims(const Values& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  /// Throws past kMaxRank.
  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw_too_long();
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }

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

/// The values are DLPack's.
enum class DeviceType : std::uint8_t { cpu = 1, cuda = 2 };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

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

/// A tensor that is only read. Strides count elements, and may be zero or negative.
class ConstTensor {
 public:
  /// Without strides, the tensor is contiguous and row-major.
  ConstTensor(const void* data, DType dtype, const Dims& shape, const Dims& strides = {},
              Device device = {});

  template <DLTensorLike T>
  ConstTensor(const T& t)
      : ConstTensor(t.data ? static_cast<const std::byte*>(t.data) + t.byte_offset : nullptr,
                    dlpack_dtype(t.dtype.code, t.dtype.bits, t.dtype.lanes),
                    std::span(t.shape, std::max<int>(t.ndim, 0)),
                    std::span(t.strides, t.strides ? std::max<int>(t.ndim, 0) : 0),
                    dlpack_device(static_cast<int>(t.device.device_type), t.device.device_id)) {}

  [[nodiscard]] const void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] const Dims& shape() const { return shape_; }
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

/// A tensor that may be written.
class Tensor : public ConstTensor {
 public:
  Tensor(void* data, DType dtype, const Dims& shape, const Dims& strides = {}, Device device = {})
      : ConstTensor(data, dtype, shape, strides, device) {}

  template <DLTensorLike T>
  Tensor(const T& t) : ConstTensor(t) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same pointer, writable.
  [[nodiscard]] void* data() const { return const_cast<void*>(ConstTensor::data()); }
};

}  // namespace halmoe
