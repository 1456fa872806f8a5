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

/// `batch` is (x, expert_ids, weights, pre_activations, grad). `outs` holds an array or None for
/// each field of MoeGradients.
void differentiate_layer(const nb::tuple& layer_arguments, const nb::tuple& batch,
                         const nb::tuple& outs) {
  Operation op("moe_backward");
  const LayerArguments layer(op, layer_arguments);
  const ConstTensor x = op.tensor("x", batch[0]);
  const ConstTensor ids = op.tensor("expert_ids", batch[1]);
  const ConstTensor weights = op.tensor("weights", batch[2]);
  const ConstTensor saved = op.tensor("pre_activations", batch[3]);
  const ConstTensor grad = op.tensor("grad", batch[4]);
  const auto at = [&](int field) { return optional_output(op, outs[field]); };
  const MoeGradients gradients{at(0), at(1), at(2), at(3), at(4), at(5), at(6)};
  op.run([&](Context& c) {
    moe_backward(c, x, ids, weights, layer.gate_up, layer.down, saved, grad, gradients,
                 layer.options);
  });
}

const Bindings kBindings([](nb::module_& module) {
  define<&multiply_group_rows>(module, "grouped_mm_wgrad");
  define<&differentiate_route>(module, "route_backward");
  module.def("moe_backward", &differentiate_layer);
});

}  // namespace
}  // namespace halmoe::python
