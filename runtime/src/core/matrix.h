// Two-axis views, and the kernels that move them.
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

/// Copies between matrices of one shape and any strides. The dtypes are the same, or one is
/// float32 and the other half precision.
void copy(const Executor& executor, const Matrix& from, const Matrix& to);

void fill_with_zeros(const Executor& executor, const Matrix& out);

/// A dense matrix in the call's workspace.
Matrix scratch_matrix(Call& call, DType dtype, int64_t rows, int64_t columns);

/// `source` itself if it has dense rows of `dtype`, or else such a copy in the workspace.
Matrix with_dense_rows(Call& call, const Matrix& source, DType dtype);

/// Lets a kernel that needs dense rows write a matrix of any strides, a block of rows at a time.
class DenseOutput {
 public:
  DenseOutput(Call& call, const Matrix& target, int64_t most_rows);
  DenseOutput(Call& call, const Matrix& target) : DenseOutput(call, target, target.rows) {}

  /// Where to write these rows. Call `finish` with the same rows afterwards.
  [[nodiscard]] Matrix rows(Range range) const;
  void finish(const Executor& executor, Range range) const;

  [[nodiscard]] Matrix all() const { return rows({0, target_.rows}); }
  void finish(const Executor& executor) const { finish(executor, {0, target_.rows}); }

 private:
  Matrix target_;
  Matrix staging_;
};

}  // namespace halmoe::internal
