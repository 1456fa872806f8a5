#include "runtime/src/cuda/matmul/fit.h"

#include "kernels/cuda_fit_rows.h"
#include "kernels/cuda_largest_factor.h"
#include "kernels/cuda_row_factors.h"

namespace halmoe::internal::cuda {
namespace {

Fitted fit(Queue& queue, const Matrix& rows, bool has_one_factor) {
  const Matrix wide = padded_rows(queue, rows, DType::f32, layouts::cuda::kTileLanes);
  Matrix factors = scratch_matrix(queue, DType::f32, 1, wide.rows);
  queue.launch(kernels::cuda_row_factors(), wide.buffer(), factors.row_buffer());
  if (has_one_factor) {
    const Matrix largest = scratch_matrix(queue, DType::f32, 1, 1);
    queue.launch(kernels::cuda_largest_factor(), factors.buffer(), largest.row_buffer());
    factors.data = largest.data;
    factors.column_stride = 0;
  }
  const Matrix out = scratch_matrix(queue, DType::f16, wide.rows, wide.columns);
  queue.launch(kernels::cuda_fit_rows(), wide.buffer(), factors.row_buffer(), out.buffer());
  return {out.column_block({0, rows.columns}), factors};
}

}  // namespace

Fitted fit_each_row(Queue& queue, const Matrix& rows) {
  return fit(queue, rows, /*has_one_factor=*/false);
}

Fitted fit_all_rows(Queue& queue, const Matrix& rows) {
  return fit(queue, rows, /*has_one_factor=*/true);
}

}  // namespace halmoe::internal::cuda
