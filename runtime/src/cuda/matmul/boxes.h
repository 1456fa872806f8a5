// Cuts views of any rank and strides into boxes of three axes, which is what kernels take.
#pragma once

#include <array>
#include <cstdlib>
#include <numeric>

#include "runtime/src/core/indices.h"
#include "runtime/src/core/launch.h"

namespace halmoe::internal::cuda {

/// A part of `views` views of one shape. Axes run from the fastest.
template <std::size_t views>
struct Box {
  std::array<int64_t, 3> extents{1, 1, 1};
  std::array<std::array<int64_t, 3>, views> strides{};
  std::array<int64_t, views> offsets{};

  [[nodiscard]] Axis axis(int view, int position, int64_t scale = 1) const {
    return {extents[position], strides[view][position] * scale};
  }
};

/// Calls `visit(box)` for each. Axes that are contiguous in every view count as one, so there is
/// seldom more than one box.
template <std::size_t views, class Visit>
void for_each_box(const Dims& shape, const std::array<Dims, views>& strides, const Visit& visit) {
  if (element_count(shape) == 0) return;
  constexpr int64_t kLimit = int64_t{1} << kDeviceSizeBits;
  Box<views> box;
  int used = 0;
  Dims outer = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    bool fits = used < 3;
    bool continues = used > 0 && box.extents[used - 1] * shape[axis] < kLimit;
    for (std::size_t view = 0; view < views; ++view) {
      const int64_t stride = strides[view][axis];
      fits = fits && std::abs(stride) < kLimit;
      continues = continues && stride == box.extents[used - 1] * box.strides[view][used - 1];
    }
    if (continues) {
      box.extents[used - 1] *= std::exchange(outer[axis], 1);
    } else if (fits) {
      for (std::size_t view = 0; view < views; ++view)
        box.strides[view][used] = strides[view][axis];
      box.extents[used++] = std::exchange(outer[axis], 1);
    }
  }
  for (int64_t position = 0; position < element_count(outer); ++position) {
    const Dims at = coordinates_of(position, outer);
    for (std::size_t view = 0; view < views; ++view) {
      box.offsets[view] =
          std::inner_product(at.begin(), at.end(), strides[view].begin(), int64_t{0});
    }
    visit(box);
  }
}

}  // namespace halmoe::internal::cuda
