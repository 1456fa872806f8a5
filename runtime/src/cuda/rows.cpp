#include "runtime/src/cuda/rows.h"

#include "kernels/cuda_combine.h"
#include "kernels/cuda_gather.h"
#include "kernels/cuda_scatter.h"
#include "kernels/cuda_scatter_wgrad.h"

namespace halmoe::internal::cuda {
namespace {

void move_rows(const Queue& queue, const auto& kernel_for, const MovedRows& from,
               const Matrix& out) {
  if (out.empty()) return;
  FlatWeights weights = flat_weights(from.weights, from.map.data());
  queue.launch(kernel_for(out.dtype, static_cast<int>(is_wide(from.rows) && is_wide(out))),
               from.rows.buffer(), buffer_of(from.map), weights.halves, weights.dtype, from.top_k,
               out.buffer());
}

}  // namespace

void gather_rows(const Queue& queue, const MovedRows& from, const Matrix& out) {
  move_rows(queue, kernels::cuda_gather, from, out);
}

void scatter_rows(const Queue& queue, const MovedRows& from, const Matrix& out) {
  move_rows(queue, kernels::cuda_scatter, from, out);
}

void dot_rows(Queue& queue, const MovedRows& from, const Matrix& grad, const Matrix& out) {
  if (from.rows.empty() || out.empty()) return fill_with_zeros(queue, tensor_of(out));
  const DType dtype = from.rows.dtype == grad.dtype ? grad.dtype : DType::f32;
  const Matrix rows = as_dtype(queue, from.rows, dtype);
  const Matrix gradient = as_dtype(queue, grad, dtype);
  queue.launch(
      kernels::cuda_scatter_wgrad(dtype, static_cast<int>(is_wide(rows) && is_wide(gradient))),
      rows.buffer(), gradient.buffer(), buffer_of(from.map), from.top_k, out.row_buffer());
}

void combine(const Queue& queue, const RoutedRows& routed, const Matrix& out) {
  routed.launch(queue, kernels::cuda_combine, out);
}

}  // namespace halmoe::internal::cuda
