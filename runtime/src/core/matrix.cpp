#include "runtime/src/core/matrix.h"

#include <array>
#include <cstdlib>

namespace halmoe::internal {
namespace {

Matrix everywhere(const void* value, DType dtype, int64_t rows, int64_t columns) {
  Matrix matrix = Matrix::dense(value, dtype, rows, columns);
  matrix.row_stride = matrix.column_stride = 0;
  return matrix;
}

}  // namespace

Matrix Matrix::dense(const void* data, DType dtype, int64_t rows, int64_t columns) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, rows, columns, columns, 1};
}

Matrix Matrix::zeros(DType dtype, int64_t rows, int64_t columns) {
  static constexpr std::array<int64_t, 2> kZero{};
  return everywhere(kZero.data(), dtype, rows, columns);
}

Matrix Matrix::ones(int64_t rows, int64_t columns) {
  static constexpr float kOne = 1;
  return everywhere(&kOne, DType::f32, rows, columns);
}

Matrix Matrix::of(const ConstTensor& tensor, int64_t offset) {
  const int last = tensor.rank() - 1;
  Matrix matrix = dense(tensor.data(), tensor.dtype(), last > 0 ? tensor.shape()[last - 1] : 1,
                        tensor.shape()[last]);
  if (element_count(tensor.shape()) == 0) return matrix;
  matrix.data += offset * size_of(tensor.dtype());
  // An axis of one element may have any stride at all.
  if (matrix.rows > 1) matrix.row_stride = tensor.strides()[last - 1];
  if (matrix.columns > 1) matrix.column_stride = tensor.strides()[last];
  return matrix;
}

std::optional<Matrix> Matrix::of_all_rows(const ConstTensor& tensor) {
  const std::optional<int64_t> stride = merged_row_stride(tensor);
  if (!stride) return std::nullopt;
  Matrix matrix = of(tensor);
  matrix.rows = element_count(leading_axes(tensor.shape()));
  if (matrix.rows > 1 && matrix.columns > 0) matrix.row_stride = *stride;
  return matrix;
}

int64_t offset_of_entry(const ConstTensor& tensor, int axes, int64_t index) {
  if (element_count(tensor.shape()) == 0) return 0;
  int64_t offset = 0;
  for (int axis = axes - 1; axis >= 0; --axis) {
    offset += index % tensor.shape()[axis] * tensor.strides()[axis];
    index /= tensor.shape()[axis];
  }
  return offset;
}

}  // namespace halmoe::internal
