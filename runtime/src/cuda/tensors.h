// Device tensors of any rank and strides, and the forms in which kernels take them.
#pragma once

#include <optional>

#include "runtime/src/core/matrix.h"
#include "runtime/src/cuda/queue.h"

namespace halmoe::internal::cuda {

/// In device memory.
using Indices = std::span<const int32_t>;

/// Equally spaced matrices.
struct Stack {
  Matrix first;
  int64_t count = 1;
  int64_t stride = 0;

  /// A tensor of three axes, or one matrix.
  static Stack of(const ConstTensor& tensor);
  /// Each row is a matrix.
  static Stack of_rows(const Matrix& rows) { return {rows.row(0), rows.rows, rows.row_stride}; }

  [[nodiscard]] bool empty() const { return count == 0 || first.empty(); }
  [[nodiscard]] Stack with(const Matrix& other_first) const { return {other_first, count, stride}; }
  [[nodiscard]] Stack transposed() const { return with(first.transposed()); }
  void require_addressable(const Checker& check) const {
    check.require(fits_kernel(stride),
                  "on CUDA, each matrix of a batch must have fewer than 2^31 elements");
  }
  /// As (column, row, matrix).
  [[nodiscard]] Buffer<3> buffer() const;
};

/// Whether a wide kernel can take these rows.
bool is_wide(const Matrix& matrix);
bool is_wide(const Stack& stack);

/// Dense rows of 16-bit or 32-bit elements, as (word, row) or (word, row, matrix).
Buffer<2> words_of(const Matrix& rows);
Buffer<3> words_of(const Stack& stack);

ConstTensor tensor_of(const Matrix& matrix);
ConstTensor tensor_of(const Stack& stack);

inline std::optional<Matrix> matrix_of(const std::optional<ConstTensor>& tensor) {
  return tensor ? std::optional(Matrix::of(*tensor)) : std::nullopt;
}

/// A tensor [..., width] as one matrix, copied only if its strides demand it.
Matrix all_rows(Queue& queue, const ConstTensor& source);

/// Copies the rows of `from` to those of a tensor [..., width].
void convert_rows(const Queue& queue, const Matrix& from, const ConstTensor& to);

Tensor scratch_tensor(Queue& queue, DType dtype, const Dims& shape);

inline Matrix scratch_matrix(Queue& queue, DType dtype, int64_t rows, int64_t columns) {
  return Matrix::of(scratch_tensor(queue, dtype, {rows, columns}));
}

/// Copies between float tensors of one shape, or between int32 ones.
void convert(const Queue& queue, const ConstTensor& from, const ConstTensor& to);

void fill_with_zeros(const Queue& queue, const ConstTensor& out);

inline void fill_with_zeros(const Queue& queue, std::initializer_list<std::optional<Tensor>> outs) {
  for (const std::optional<Tensor>& out : outs) {
    if (out) fill_with_zeros(queue, *out);
  }
}

/// `source` itself if it is dense, aligned and of `dtype`, or else such a copy in the workspace.
ConstTensor as_dense(Queue& queue, const ConstTensor& source, DType dtype);

inline Matrix as_dense(Queue& queue, const Matrix& source, DType dtype) {
  return Matrix::of(as_dense(queue, tensor_of(source), dtype));
}

/// `source` itself, whatever its strides, if it is of `dtype`.
inline Matrix as_dtype(Queue& queue, const Matrix& source, DType dtype) {
  return source.dtype == dtype ? source : as_dense(queue, source, dtype);
}

/// `source` itself if it is of `dtype`, in wide rows of whole `granule`s of columns. Otherwise such
/// a copy, whose further columns are zeros.
Matrix padded_rows(Queue& queue, const Matrix& source, DType dtype, int64_t granule);

/// A matrix of any float type, for a kernel that widens it as it reads.
struct AnyFloats {
  Buffer<3> halves;  ///< (half, column, row)
  int dtype;
};

/// Kernels read even an absent input, so `readable` is any even device address that holds data.
AnyFloats any_floats(const std::optional<Matrix>& matrix, const void* readable);

/// Routing weights, by assignment.
struct FlatWeights {
  Buffer<2> halves;  ///< (half, assignment)
  int dtype;
};

/// `weights` is one row, or is absent.
FlatWeights flat_weights(const std::optional<Matrix>& weights, const void* readable);

/// The elements of a float tensor as one row, copied only if their strides demand it.
Matrix as_row(Queue& queue, const ConstTensor& source);

/// At each position p of `shape`: first + dot(p, steps) + index_step * indices[p].
struct Places {
  Dims shape;
  int64_t first = 0;
  Dims steps;  ///< Empty for zeros.
  std::optional<ConstTensor> indices;
  int64_t index_step = 1;
  int64_t limit = 0;  ///< An index outside [0, limit) gives -1.
};

/// Computes them in row-major order, into the workspace.
Indices locate(Queue& queue, const Places& places);

/// Indices of any type and strides, in row-major order. One outside [0, limit) stays outside it.
Indices flat_indices(Queue& queue, const ConstTensor& indices, int64_t limit);

}  // namespace halmoe::internal::cuda
