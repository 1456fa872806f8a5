#include "python/src/layer_arguments.h"
#include "python/src/placement.h"
#include "runtime/src/ops/lent_weights.h"

namespace halmoe::python {
namespace {

nb::object run_in_place(const nb::tuple& layer_arguments, const nb::tuple& batch_arguments,
                        nb::handle pre_activations, const nb::tuple& factors) {
  Operation op("moe");
  const LayerArguments layer(op, layer_arguments);
  const BatchArguments batch(op, batch_arguments);
  const MoeOptions options{.up = layer.options.up,
                           .gate_up_bias = layer.options.gate_up_bias,
                           .down_bias = layer.options.down_bias,
                           .gating = layer.options.gating,
                           .activation = layer.options.activation,
                           .alpha = layer.options.alpha,
                           .limit = layer.options.limit,
                           .addend = batch.addend,
                           .pre_activations = optional_output(op, pre_activations),
                           .precision = layer.options.precision};
  const internal::Adapters adapters = adapters_of(op, factors, nb::tuple());
  op.run_on_device([&](Context& c) {
    internal::adapted_moe(c, batch.x, batch.expert_ids, batch.weights, layer.gate_up, layer.down,
                          batch.out.view, options, adapters);
  });
  return batch.out.array;
}

Experts pack_experts(const nb::tuple& layer_arguments, const nb::tuple& placement) {
  Operation op("Experts");
  LayerArguments layer(op, layer_arguments);
  read_placement(op, placement, layer.options);
  return op.run_on_device(
      [&](Context& c) { return Experts(c, layer.gate_up, layer.down, layer.options); });
}

nb::object run_packed(const Experts& experts, const nb::tuple& batch_arguments,
                      nb::handle pre_activations, const nb::tuple& factors) {
  Operation op("Experts");
  const BatchArguments batch(op, batch_arguments);
  const ForwardOptions options{batch.addend, optional_output(op, pre_activations)};
  const internal::AdaptedExperts layer{experts, adapters_of(op, factors, nb::tuple())};
  op.run_on_device([&](Context& c) {
    layer.forward(c, batch.x, batch.expert_ids, batch.weights, batch.out.view, options);
  });
  return batch.out.array;
}

/// The fields of LentWeights.
nb::tuple lend_weights(const Experts& experts) {
  const internal::LentWeights lent = internal::lend_weights(experts);
  nb::list weights;
  for (const PackedWeights& each : lent.weights)
    weights.append(nb::cast(each, nb::rv_policy::copy));
  return nb::make_tuple(weights, lent.is_paired);
}

const Bindings kBindings([](nb::module_& module) {
  define<&run_in_place>(module, "moe");
  nb::class_<Experts>(module, "Experts")
      .def_static("pack", &pack_experts)
      .def("run", &run_packed, nb::arg(), nb::arg().none(), nb::arg() = nb::tuple())
      .def("num_experts", &Experts::num_experts)
      .def("model_width", &Experts::model_width)
      .def("expert_width", &Experts::expert_width)
      .def("placement", &placement_of<Experts>)
      .def("cache_counts", &cache_counts_of<Experts>)
      .def("lend_weights", &lend_weights)
      .def("nbytes", &Experts::nbytes);
});

}  // namespace
}  // namespace halmoe::python
