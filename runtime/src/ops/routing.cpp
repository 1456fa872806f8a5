#include "halmoe/routing.h"

#include "runtime/src/core/arguments/maps.h"
#include "runtime/src/cpu/routing/routing.h"
#include "runtime/src/cuda/routing.h"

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
  cpu::gather(call, x, routing, out, options);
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
  cpu::scatter(call, routed, routing, out, options);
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
  cpu::scatter_wgrad(call, routed, grad, routing, out);
}

}  // namespace halmoe
