#include "runtime/src/cuda/matmul.h"

#include "kernels/cuda_find_groups.h"
#include "kernels/cuda_matmul_axpy.h"
#include "kernels/cuda_matmul_dot.h"
#include "kernels/cuda_matmul_wgrad.h"
#include "layouts/cuda_sizes.h"
#include "runtime/src/core/arguments/groups.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kColumnGranule;
using layouts::cuda::kVectorBytes;

Buffer<3> buffer_of(const Stack& stack) {
  const Matrix& m = stack.first;
  return {m.data,
          m.dtype,
          {{m.columns, m.column_stride}, {m.rows, m.row_stride}, {stack.count, stack.stride}}};
}

bool is_wide(const Stack& stack) {
  return cuda::is_wide(stack.first) &&
         stack.stride * size_of(stack.first.dtype) % kVectorBytes == 0;
}

std::span<const int32_t> group_ends(Call& call, Queue& queue, const ConstTensor& offsets,
                                    int64_t rows) {
  if (queue.checks_indices()) read_group_ends(call, queue.read_back(offsets), rows);
  return flat_indices(queue, offsets, rows + 1);
}

}  // namespace

Stack Stack::of(const ConstTensor& tensor) {
  const bool has_stride = tensor.shape()[0] > 1 && element_count(tensor.shape()) > 0;
  return {Matrix::of(tensor), tensor.shape()[0], has_stride ? tensor.strides()[0] : 0};
}

Matrix scratch_products(Queue& queue, int64_t rows, int64_t columns) {
  const Dims padded{rows, round_up(columns, kColumnGranule)};
  return Matrix::of(scratch_tensor(queue, DType::f32, padded)).column_block({0, columns});
}

void multiply(const Queue& queue, const Products& products, const Matrix& out) {
  const int64_t tiles = std::ssize(products.expert_of_tile);
  const int64_t height = products.x.first.rows;
  if (tiles == 0 || out.empty()) return;
  const int64_t tile_stride = tiles > 1 ? height * out.row_stride : 0;
  queue.check().require(fits_kernel(tile_stride) && fits_kernel(products.x.stride) &&
                            fits_kernel(products.weights.stride),
                        "on CUDA, each matrix of a batch must have fewer than 2^31 elements");

  const Stack& by_depth = products.weights;
  const Stack by_column{by_depth.first.transposed(), by_depth.count, by_depth.stride};
  const DType dtype = by_depth.first.dtype;
  const bool is_axpy = !is_wide(by_column) && is_wide(by_depth);
  const auto entries =
      products.tiles_per_entry > 0 ? products.expert_of_tile : products.entry_of_tile;
  AnyFloats bias = any_floats(products.bias, entries.data());
  queue.launch(is_axpy ? kernels::cuda_matmul_axpy(dtype)
                       : kernels::cuda_matmul_dot(dtype, static_cast<int>(is_wide(by_column))),
               buffer_of(products.x), internal::buffer_of(entries), products.tiles_per_entry,
               buffer_of(is_axpy ? by_depth : by_column),
               out.columns / (is_axpy ? kVectorBytes / size_of(dtype) : 1),
               internal::buffer_of(products.expert_of_tile), bias.halves, bias.dtype,
               Buffer(out.data, DType::f32,
                      {{round_up(out.columns, kColumnGranule)},
                       {height, out.row_stride},
                       {tiles, tile_stride}}));
}

void grouped_mm(Call& call, const ConstTensor& x, const ConstTensor& w, const ConstTensor& offsets,
                const Tensor& out) {
  Queue queue(call);
  const int64_t rows = x.shape()[0];
  const auto ends = group_ends(call, queue, offsets, rows);
  if (ends.empty() || element_count(out.shape()) == 0) return fill_with_zeros(queue, out);
  const auto groups = queue.scratch<int32_t>(rows);
  queue.launch(kernels::cuda_find_groups(), internal::buffer_of(ends), internal::buffer_of(groups));
  const Matrix sums = scratch_products(queue, rows, out.shape()[1]);
  multiply(queue,
           {.x = Stack::of_rows(Matrix::of(as_dense(queue, x, DType::f32))),
            .tiles_per_entry = 1,
            .weights = Stack::of(w),
            .expert_of_tile = groups},
           sums);
  convert(queue, tensor_of(sums), out);
}

void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out) {
  Queue queue(call);
  const auto ends = group_ends(call, queue, offsets, x.shape()[0]);
  if (x.shape()[0] == 0 || element_count(out.shape()) == 0) return fill_with_zeros(queue, out);
  queue.launch(kernels::cuda_matmul_wgrad(out.dtype()),
               Matrix::of(as_dense(queue, x, DType::f32)).buffer(),
               Matrix::of(as_dense(queue, grad, DType::f32)).buffer(), internal::buffer_of(ends),
               buffer_of(Stack::of(out)));
}

}  // namespace halmoe::internal::cuda
