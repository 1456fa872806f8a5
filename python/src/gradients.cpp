#include "python/src/layer_arguments.h"

namespace halmoe::python {
namespace {

using nb::handle;

nb::object multiply_group_rows(handle x, handle grad, handle offsets, handle out) {
  Operation op("grouped_mm_wgrad");
  const ConstTensor rows = op.tensor("x", x);
  const ConstTensor gradient = op.tensor("grad", grad);
  const ConstTensor ends = op.tensor("offsets", offsets, kIndices);
  const Output result =
      op.output(out, x, rows.dtype(), grouped_mm_wgrad_shape(rows, gradient, ends));
  if (out.is_none()) with_huge_pages(result.view);
  op.run_on_device([&](Context& c) { grouped_mm_wgrad(c, rows, gradient, ends, result.view); });
  return result.array;
}

nb::object differentiate_route(handle logits, handle expert_ids, handle grad, handle scoring,
                               bool renormalize, handle scale) {
  Operation op("route_backward");
  const ConstTensor scores = op.tensor("logits", logits);
  const ConstTensor ids = op.tensor("expert_ids", expert_ids);
  const ConstTensor gradient = op.tensor("grad", grad);
  const RouteOptions options{.scoring = op.scoring(scoring),
                             .renormalize = renormalize,
                             .scale = op.number("scale", scale)};
  const Output result = op.output(nb::none(), logits, scores.dtype(), scores.shape());
  op.run_on_device(
      [&](Context& c) { route_backward(c, scores, ids, gradient, result.view, options); });
  return result.array;
}

/// From the tuples (x, expert_ids, weights, pre_activations, grad), and an array or None for the
/// leading fields of MoeGradients.
struct BackwardArguments {
  ConstTensor x;
  ConstTensor ids;
  ConstTensor weights;
  ConstTensor saved;
  ConstTensor grad;
  MoeGradients out;

  BackwardArguments(Operation& op, const nb::tuple& batch, const nb::tuple& outs)
      : x(op.tensor("x", batch[0])),
        ids(op.tensor("expert_ids", batch[1])),
        weights(op.tensor("weights", batch[2])),
        saved(op.tensor("pre_activations", batch[3])),
        grad(op.tensor("grad", batch[4])) {
    const auto at = [&](std::size_t field) { return optional_output(op, outs, field); };
    out = {at(0), at(1), at(2), at(3), at(4), at(5), at(6)};
  }
};

void differentiate_layer(const nb::tuple& layer_arguments, const nb::tuple& batch,
                         const nb::tuple& outs, const nb::tuple& factors,
                         const nb::tuple& of_factors) {
  Operation op("moe_backward");
  const LayerArguments layer(op, layer_arguments);
  const BackwardArguments given(op, batch, outs);
  const internal::Adapters adapters = adapters_of(op, factors, of_factors);
  op.run_on_device([&](Context& c) {
    internal::adapted_moe_backward(c, given.x, given.ids, given.weights, layer.gate_up, layer.down,
                                   given.saved, given.grad, given.out, layer.options, adapters);
  });
}

/// `outs` are the gradients of x and of the routing weights.
void differentiate_experts(const Experts& experts, const nb::tuple& batch, const nb::tuple& outs,
                           const nb::tuple& factors, const nb::tuple& of_factors) {
  Operation op("moe_backward");
  const BackwardArguments given(op, batch, outs);
  const internal::AdaptedExperts layer{experts, adapters_of(op, factors, of_factors)};
  op.run_on_device([&](Context& c) {
    layer.backward(c, given.x, given.ids, given.weights, given.saved, given.grad, given.out);
  });
}

const Bindings kBindings([](nb::module_& module) {
  define<&multiply_group_rows>(module, "grouped_mm_wgrad");
  define<&differentiate_route>(module, "route_backward");
  module.def("moe_backward", &differentiate_layer);
  module.def("experts_backward", &differentiate_experts);
});

}  // namespace
}  // namespace halmoe::python
