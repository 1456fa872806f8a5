#include "runtime/src/cpu/routing/routing.h"

#include "kernels/gather.h"
#include "kernels/scatter.h"
#include "kernels/scatter_wgrad.h"
#include "runtime/src/core/arguments/maps.h"
#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {
namespace {

/// float32 [L]; all ones if there are none.
Buffer<1> flat_weights(Call& call, const RoutingOptions& options, int64_t assignments) {
  if (!options.weights) return Matrix::ones(1, assignments).row_buffer();
  const Matrix given = Matrix::of(*options.weights);
  const Matrix flat = scratch_matrix(call, DType::f32, given.rows, given.columns);
  copy(call.executor(), given, flat);
  return {flat.data, DType::f32, {{assignments}}};
}

}  // namespace

void gather(Call& call, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options) {
  const RoutingSizes sizes = sizes_of(call.check(), routing);
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (element_count(out.shape()) == 0) return;
  if (sizes.assignments() == 0) return fill_with_zeros(executor, Matrix::of(out));
  auto weights = flat_weights(call, options, sizes.assignments());
  const Matrix source = with_dense_rows(call, Matrix::of(x), x.dtype());
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::gather(executor.features(), x.dtype()), source.buffer(),
         buffer_of(maps.assignment_of_row), weights, sizes.top_k, options.weights.has_value(),
         target.all().buffer());
  target.finish(executor);
}

void scatter(Call& call, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options) {
  const RoutingSizes sizes = sizes_of(call.check(), routing);
  const DType dtype = routed.dtype();
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (element_count(out.shape()) == 0) return;
  auto weights = flat_weights(call, options, sizes.assignments());
  const Matrix source = with_dense_rows(call, Matrix::of(routed), dtype);
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::scatter(executor.features(), dtype, dtype), source.buffer(),
         buffer_of(maps.row_of_assignment), weights, sizes.top_k, target.all().buffer());
  target.finish(executor);
}

void scatter_wgrad(Call& call, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out) {
  const RoutingSizes sizes = sizes_of(call.check(), routing);
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (sizes.assignments() == 0) return;
  const DType dtype = routed.dtype() == grad.dtype() ? routed.dtype() : DType::f32;
  const Matrix rows = with_dense_rows(call, Matrix::of(routed), dtype);
  const Matrix gradient = with_dense_rows(call, Matrix::of(grad), dtype);
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::scatter_wgrad(executor.features(), dtype), rows.buffer(),
         gradient.buffer(), buffer_of(maps.row_of_assignment), sizes.top_k,
         target.all().row_buffer());
  target.finish(executor);
}

}  // namespace halmoe::internal::cpu
