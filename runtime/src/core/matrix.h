// Two-axis views.
#pragma once

#include <cstddef>

#include "runtime/src/core/call.h"
#include "runtime/src/core/launch.h"

namespace halmoe::internal {

/// Strides count elements. Inputs and outputs alike: the operation knows which it may write.
struct Matrix {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  static Matrix dense(const void* data, DType dtype, int64_t rows, int64_t columns);
  /// These two are one element, with strides of 0. The ones are float32.
  static Matrix zeros(DType dtype, int64_t rows, int64_t columns);
  static Matrix ones(int64_t rows, int64_t columns);
  /// A tensor's last two axes, `offset` elements in. A vector is one row.
  static Matrix of(const ConstTensor& tensor, int64_t offset = 0);
  /// A tensor [..., width] as one matrix, if its leading axes merge.
  static std::optional<Matrix> of_all_rows(const ConstTensor& tensor);

  [[nodiscard]] bool empty() const { return rows == 0 || columns == 0; }

  [[nodiscard]] Matrix block(Range row_range, Range column_range) const {
    Matrix part{data, dtype, row_range.size(), column_range.size(), row_stride, column_stride};
    if (!part.empty()) {
      part.data +=
          (row_range.begin * row_stride + column_range.begin * column_stride) * size_of(dtype);
    }
    return part;
  }
  [[nodiscard]] Matrix row_block(Range range) const { return block(range, {0, columns}); }
  [[nodiscard]] Matrix column_block(Range range) const { return block({0, rows}, range); }
  [[nodiscard]] Matrix row(int64_t index) const { return row_block({index, index + 1}); }
  [[nodiscard]] Matrix transposed() const {
    return {data, dtype, columns, rows, column_stride, row_stride};
  }

  /// Whether a kernel with vectors along the rows can take it as it is.
  [[nodiscard]] bool has_dense_rows() const {
    return column_stride == 1 && fits_kernel(row_stride);
  }
  /// As (column, row).
  [[nodiscard]] Buffer<2> buffer() const {
    return {data, dtype, {{columns, column_stride}, {rows, row_stride}}};
  }
  /// The first row alone.
  [[nodiscard]] Buffer<1> row_buffer() const { return {data, dtype, {{columns, column_stride}}}; }
};

/// In elements, to the entry `index` of a tensor's first `axes` axes.
int64_t offset_of_entry(const ConstTensor& tensor, int axes, int64_t index);

}  // namespace halmoe::internal
