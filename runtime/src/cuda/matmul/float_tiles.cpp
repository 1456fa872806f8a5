#include "runtime/src/cuda/matmul/float_tiles.h"

#include "kernels/cuda_float_tiled_matmul.h"
#include "kernels/cuda_float_tiled_wgrad.h"

namespace halmoe::internal::cuda {

const Matrix& float_tiles_of(Groups& groups) {
  return groups.tiles(layouts::cuda::kFloatTileRows, layouts::cuda::kFloatTileRows);
}

void multiply_by_float_tiles(Groups& groups, const Projection& projection, const Matrix& out) {
  Queue& queue = groups.queue();
  const Stack& weights = projection.weights;
  weights.require_addressable(queue.check());
  const Matrix x = as_dense(queue, projection.x, DType::f32);
  AnyFloats bias = any_floats(projection.bias, x.data);
  queue.launch(kernels::cuda_float_tiled_matmul(weights.first.dtype,
                                                static_cast<int>(weights.first.column_stride == 1)),
               groups.order_buffer(), groups.is_reordered(), projection.uses,
               float_tiles_of(groups).buffer(), x.buffer(), weights.buffer(), bias.halves,
               bias.dtype, out.buffer());
}

void wgrad_by_float_tiles(Groups& groups, const GroupedRows& left, const GroupedRows& right,
                          const Stack& out) {
  if (out.first.column_stride != 1 && out.first.row_stride == 1)
    return wgrad_by_float_tiles(groups, /*left=*/right, /*right=*/left, out.transposed());
  Queue& queue = groups.queue();
  out.require_addressable(queue.check());
  queue.launch(kernels::cuda_float_tiled_wgrad(out.first.dtype), groups.order_buffer(), left.uses,
               right.uses, groups.sorted().ends.row_buffer(),
               as_dense(queue, left.rows, DType::f32).buffer(),
               as_dense(queue, right.rows, DType::f32).buffer(), out.buffer());
}

}  // namespace halmoe::internal::cuda
