// Size arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "halmoe/tensor.h"

namespace halmoe::internal {

using std::int32_t;
using std::int64_t;

/// The most that an axis, or a count of assignments or rows, may be: Halide's coordinates are
/// 32-bit.
inline constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();

/// The longest axis that a kernel may loop over whole. It rounds up to its tiles in 32 bits.
inline constexpr int64_t kMaxTiledExtent = (int64_t{1} << 31) - (1 << 20);

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  // A tiny call cuts everything into one piece, and would spend much of its time dividing.
  if (value > 0 && value <= divisor) return 1;
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// For sizes, which are never negative. An overflow gives the largest int64, which no limit admits.
constexpr int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<int64_t>::max() : product;
}

inline int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = saturating_product(count, size);
  return count;
}

/// All axes but the last.
inline Dims leading_axes(const Dims& shape) {
  return std::span(shape.begin(), std::max(shape.size() - 1, 0));
}

/// The stride of a tensor's leading axes, if they merge into one without a copy.
inline std::optional<int64_t> merged_row_stride(const ConstTensor& tensor) {
  const bool is_empty = element_count(tensor.shape()) == 0;
  int64_t rows = 1;
  int64_t stride = 0;
  for (int axis = tensor.rank() - 2; axis >= 0; --axis) {
    if (tensor.shape()[axis] == 1) continue;
    if (rows == 1) stride = tensor.strides()[axis];
    if (!is_empty && tensor.strides()[axis] != rows * stride) return std::nullopt;
    rows = saturating_product(rows, tensor.shape()[axis]);
  }
  return stride;
}

/// Row-major, with no gaps.
inline bool is_dense(const ConstTensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != expected) return false;
    expected = saturating_product(expected, tensor.shape()[axis]);
  }
  return true;
}

/// [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] constexpr int64_t size() const { return end - begin; }
  /// At most `count` values, from `first` on.
  [[nodiscard]] constexpr Range from(int64_t first, int64_t count) const {
    return {first, std::min(first + count, end)};
  }
  friend bool operator==(const Range&, const Range&) = default;
};

/// The size that cuts `total` into the fewest, and about equal, pieces of at most `limit`. Both
/// it and `limit` are multiples of `granule`.
constexpr int64_t even_piece(int64_t total, int64_t limit, int64_t granule = 1) {
  if (total == 0) return granule;
  return round_up(divide_up(total, divide_up(total, limit)), granule);
}

}  // namespace halmoe::internal
