// The matmuls on a device. The front ends have checked everything but the values of indices.
#pragma once

#include "halmoe/matmul.h"
#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

/// Equally spaced matrices.
struct Stack {
  Matrix first;
  int64_t count = 1;
  int64_t stride = 0;

  /// A tensor of three axes.
  static Stack of(const ConstTensor& tensor);
  /// Each row is a matrix.
  static Stack of_rows(const Matrix& rows) { return {rows.row(0), rows.rows, rows.row_stride}; }
};

/// Tile t is x[entry of t] @ weights[expert of t] + bias[expert of t], or zeros if either is out
/// of range.
struct Products {
  Stack x;  ///< Dense float32, as `as_dense` gives it.
  std::span<const int32_t> entry_of_tile;
  int64_t tiles_per_entry = 0;  ///< If above 0, it stands for that table.
  Stack weights;
  std::span<const int32_t> expert_of_tile;
  std::optional<Matrix> bias;
};

/// float32 rows in the workspace, padded as `multiply` needs.
Matrix scratch_products(Queue& queue, int64_t rows, int64_t columns);

/// Writes the tiles one below the other.
void multiply(const Queue& queue, const Products& products, const Matrix& out);

void grouped_mm(Call& call, const ConstTensor& x, const ConstTensor& w, const ConstTensor& offsets,
                const Tensor& out);
void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out);
void gather_mm(Call& call, const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
               const GatherMmOptions& options);

}  // namespace halmoe::internal::cuda
