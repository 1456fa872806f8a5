// Reads index tensors of any integer type and strides, at their full width.
#pragma once

#include <span>
#include <type_traits>
#include <utility>

#include "runtime/src/core/checker.h"

namespace halmoe::internal {

/// Calls `visit(value)` with a zero of the C++ type that an integer dtype stands for.
template <class Visit>
void with_integer_type(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::i8:
      return visit(std::int8_t{});
    case DType::i16:
      return visit(std::int16_t{});
    case DType::i32:
      return visit(std::int32_t{});
    case DType::u8:
      return visit(std::uint8_t{});
    case DType::u16:
      return visit(std::uint16_t{});
    case DType::u32:
      return visit(std::uint32_t{});
    case DType::u64:
      return visit(std::uint64_t{});
    default:
      return visit(std::int64_t{});
  }
}

/// Calls `visit(offset)` for each element of a strided shape, in row-major order.
template <class Visit>
void for_each_offset(const Dims& shape, const Dims& strides, Visit&& visit) {
  if (element_count(shape) == 0) return;
  if (shape.empty()) return visit(int64_t{0});
  const int last = shape.size() - 1;
  const int64_t run = shape[last];
  const int64_t step = strides[last];
  std::array<int64_t, kMaxRank> at{};
  for (int64_t base = 0;;) {
    for (int64_t i = 0; i < run; ++i) visit(base + i * step);
    int axis = last - 1;
    for (; axis >= 0 && at[axis] + 1 == shape[axis]; --axis) {
      base -= std::exchange(at[axis], 0) * strides[axis];
    }
    if (axis < 0) return;
    ++at[axis];
    base += strides[axis];
  }
}

/// Calls `visit(value)` for each index in row-major order, with the tensor's own integer type.
template <class Visit>
void for_each_index(const ConstTensor& indices, Visit&& visit) {
  with_integer_type(indices.dtype(), [&]<class Index>(Index) {
    const auto* data = static_cast<const Index*>(indices.data());
    for_each_offset(indices.shape(), indices.strides(),
                    [&](int64_t offset) { visit(data[offset]); });
  });
}

/// The coordinates of the element at a row-major position.
inline Dims coordinates_of(int64_t position, const Dims& shape) {
  Dims coordinates = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return coordinates;
}

/// Calls `visit(position, value)` for each index. One outside `allowed` is an index error, which
/// reads "name[1, 2] is 9, but " and then `why`.
template <class Visit, class... Why>
void for_each_index_in(const Checker& check, Name name, const ConstTensor& indices, Range allowed,
                       Visit&& visit, const Why&... why) {
  int64_t position = 0;
  for_each_index(indices, [&](auto value) {
    if (std::cmp_less(value, allowed.begin) || std::cmp_greater_equal(value, allowed.end)) {
      check.fail(ErrorKind::index, name, coordinates_of(position, indices.shape()), " is ", +value,
                 ", but ", why...);
    }
    visit(position++, static_cast<int64_t>(value));
  });
}

}  // namespace halmoe::internal
