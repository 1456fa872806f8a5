#include "runtime/src/cuda/matmul/vector_matmul.h"

#include "kernels/cuda_matmul_axpy.h"
#include "kernels/cuda_matmul_dot.h"
#include "kernels/cuda_matmul_wgrad.h"
#include "layouts/cuda_sizes.h"

namespace halmoe::internal::cuda {

Matrix multiply_by_vectors(Queue& queue, const Products& products) {
  using layouts::cuda::kColumnGranule;
  using layouts::cuda::kVectorBytes;
  const Stack& by_depth = products.weights;
  const int64_t tiles = std::ssize(products.expert_of_tile);
  const int64_t height = products.x.first.rows;
  const int64_t columns = by_depth.first.columns;
  const Matrix padded =
      scratch_matrix(queue, DType::f32, tiles * height, round_up(columns, kColumnGranule));
  if (padded.empty()) return padded.column_block({0, columns});
  const int64_t tile_stride = tiles > 1 ? height * padded.row_stride : 0;
  queue.check().require(
      fits_kernel(tile_stride) && fits_kernel(products.x.stride) && fits_kernel(by_depth.stride),
      "on CUDA, each matrix of a batch must have fewer than 2^31 elements");

  const Stack by_column = by_depth.transposed();
  const DType dtype = by_depth.first.dtype;
  const bool is_axpy = !is_wide(by_column) && is_wide(by_depth);
  const auto entries =
      products.tiles_per_entry > 0 ? products.expert_of_tile : products.entry_of_tile;
  AnyFloats bias = any_floats(products.bias, entries.data());
  queue.launch(is_axpy ? kernels::cuda_matmul_axpy(dtype)
                       : kernels::cuda_matmul_dot(dtype, static_cast<int>(is_wide(by_column))),
               products.x.buffer(), buffer_of(entries), products.tiles_per_entry,
               (is_axpy ? by_depth : by_column).buffer(),
               columns / (is_axpy ? kVectorBytes / size_of(dtype) : 1),
               buffer_of(products.expert_of_tile), bias.halves, bias.dtype,
               Stack{padded.row_block({0, height}), tiles, tile_stride}.buffer());
  return padded.column_block({0, columns});
}

void wgrad_by_vectors(Queue& queue, const Matrix& left, const Matrix& right, const Matrix& ends,
                      const Stack& out) {
  queue.launch(kernels::cuda_matmul_wgrad(out.first.dtype),
               as_dense(queue, left, DType::f32).buffer(),
               as_dense(queue, right, DType::f32).buffer(), ends.row_buffer(), out.buffer());
}

}  // namespace halmoe::internal::cuda
