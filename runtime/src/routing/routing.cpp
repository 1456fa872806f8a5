#include "halmoe/routing.h"

#include "kernels/gather.h"
#include "kernels/scatter.h"
#include "kernels/scatter_wgrad.h"
#include "runtime/src/core/matrix.h"
#include "runtime/src/cuda/routing.h"
#include "runtime/src/routing/maps.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kGather = Checker("gather").tiled();
constexpr Checker kScatter = Checker("scatter").tiled();
constexpr Checker kScatterWgrad = Checker("scatter_wgrad").tiled();

/// Returns the width of a float matrix that must have `rows` rows.
int64_t width_of(const Checker& check, const char* name, const ConstTensor& matrix, int64_t rows,
                 const char* axes) {
  check.floats(name, matrix);
  check.rank(name, matrix, 2, axes);
  check.shape(name, matrix.shape(), {rows, matrix.shape()[1]}, axes);
  return matrix.shape()[1];
}

void check_weights(const Checker& check, const RoutingOptions& options, const RoutingSizes& sizes) {
  if (!options.weights) return;
  check.floats("weights", *options.weights);
  const Dims& shape = options.weights->shape();
  const Dims flat{sizes.assignments()};
  const Dims by_token{sizes.tokens, sizes.top_k};
  check.require(shape == flat || shape == by_token, "weights has shape ", shape,
                ", but must be [L] = ", flat, " or [T, k] = ", by_token);
}

/// float32 [L]; all ones if there are none.
Buffer<1> flat_weights(Call& call, const RoutingOptions& options, int64_t assignments) {
  if (!options.weights) return Matrix::ones(1, assignments).row_buffer();
  const Matrix given = Matrix::of(*options.weights);
  const Matrix flat = scratch_matrix(call, DType::f32, given.rows, given.columns);
  copy(call.executor(), given, flat);
  return {flat.data, DType::f32, {{assignments}}};
}

}  // namespace

Dims gather_shape(const ConstTensor& x, const Routing& routing) {
  const Checker check = kGather.beside(x);
  const RoutingSizes sizes = sizes_of(check, routing);
  return {sizes.rows, width_of(check, "x", x, sizes.tokens, "[T, D]")};
}

void gather(Context& context, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options) {
  const Checker check = kGather.beside(x);
  const Dims shape = gather_shape(x, routing);
  const RoutingSizes sizes = sizes_of(check, routing);
  check_weights(check, options, sizes);
  check.output("out", out, x.dtype(), shape,
               {{"x", x}, {"indices", indices_of(routing)}, {"weights", options.weights}});

  Call call(context, check);
  if (check.is_cuda()) return cuda::gather(call, x, routing, out, options);
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (element_count(shape) == 0) return;
  if (sizes.assignments() == 0) return fill_with_zeros(executor, Matrix::of(out));
  auto weights = flat_weights(call, options, sizes.assignments());
  const Matrix source = with_dense_rows(call, Matrix::of(x), x.dtype());
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::gather(executor.isa(), x.dtype()), source.buffer(),
         buffer_of(maps.assignment_of_row), weights, options.weights.has_value(), sizes.top_k,
         target.all().buffer());
  target.finish(executor);
}

Dims scatter_shape(const ConstTensor& routed, const Routing& routing) {
  const Checker check = kScatter.beside(routed);
  const RoutingSizes sizes = sizes_of(check, routing);
  return {sizes.tokens, width_of(check, "routed", routed, sizes.rows, "[R, D]")};
}

void scatter(Context& context, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options) {
  const Checker check = kScatter.beside(routed);
  const Dims shape = scatter_shape(routed, routing);
  const RoutingSizes sizes = sizes_of(check, routing);
  const DType dtype = routed.dtype();
  check_weights(check, options, sizes);
  check.output(
      "out", out, dtype, shape,
      {{"routed", routed}, {"indices", indices_of(routing)}, {"weights", options.weights}});

  Call call(context, check);
  if (check.is_cuda()) return cuda::scatter(call, routed, routing, out, options);
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (element_count(shape) == 0) return;
  auto weights = flat_weights(call, options, sizes.assignments());
  const Matrix source = with_dense_rows(call, Matrix::of(routed), dtype);
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::scatter(executor.isa(), dtype, dtype), source.buffer(),
         buffer_of(maps.row_of_assignment), weights, sizes.top_k, target.all().buffer());
  target.finish(executor);
}

Dims scatter_wgrad_shape(const Routing& routing) {
  return {sizes_of(kScatterWgrad.beside(indices_of(routing)), routing).assignments()};
}

void scatter_wgrad(Context& context, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out) {
  const Checker check = kScatterWgrad.beside(routed);
  const RoutingSizes sizes = sizes_of(check, routing);
  const int64_t width = width_of(check, "routed", routed, sizes.rows, "[R, D]");
  check.floats("grad", grad);
  check.shape("grad", grad.shape(), {sizes.tokens, width}, "[T, D]");
  check.output("out", out, DType::f32, {sizes.assignments()},
               {{"routed", routed}, {"grad", grad}, {"indices", indices_of(routing)}});

  Call call(context, check);
  if (check.is_cuda()) return cuda::scatter_wgrad(call, routed, grad, routing, out);
  const Executor& executor = call.executor();
  const RoutingMaps maps = maps_of(call, routing);
  if (sizes.assignments() == 0) return;
  const DType dtype = routed.dtype() == grad.dtype() ? routed.dtype() : DType::f32;
  const Matrix rows = with_dense_rows(call, Matrix::of(routed), dtype);
  const Matrix gradient = with_dense_rows(call, Matrix::of(grad), dtype);
  const DenseOutput target(call, Matrix::of(out));
  launch(executor, kernels::scatter_wgrad(executor.isa(), dtype), rows.buffer(), gradient.buffer(),
         buffer_of(maps.row_of_assignment), sizes.top_k, target.all().row_buffer());
  target.finish(executor);
}

}  // namespace halmoe
