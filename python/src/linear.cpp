#include "python/src/layer_arguments.h"
#include "python/src/placement.h"

namespace halmoe::python {
namespace {

using nb::handle;

/// A list may be the rows of one matrix, as well as a matrix for each expert.
Weights matrix_or_stack(Operation& op, handle w) {
  const auto starts_with_row = [&] {
    const nb::object first = w[0];
    if (!is_literal(first)) return nb::getattr(first, "ndim", nb::none()).equal(nb::int_(1));
    return PySequence_Check(first.ptr()) != 0 &&
           (nb::len(first) == 0 || PySequence_Check(nb::object(first[0]).ptr()) == 0);
  };
  const bool is_list = nb::isinstance<nb::list>(w) || nb::isinstance<nb::tuple>(w);
  if (is_list && nb::len(w) > 0 && starts_with_row()) return op.tensor("w", w);
  return op.weights("w", w);
}

struct LinearArguments {
  ConstTensor x;
  Weights w;
  LinearOptions options;

  /// From the tuple (x, w, expert_ids, bias, precision).
  LinearArguments(Operation& op, const nb::tuple& given)
      : x(op.tensor("x", given[0])),
        w(matrix_or_stack(op, given[1])),
        options{.expert_ids = op.optional_tensor("expert_ids", given[2], kIndices),
                .bias = op.optional_tensor("bias", given[3]),
                .precision = op.precision(given[4])} {}
};

nb::object run_linear(const nb::tuple& arguments, handle out) {
  Operation op("linear");
  const LinearArguments given(op, arguments);
  const Output result =
      op.output(out, arguments[0], given.x.dtype(), linear_shape(given.x, given.w, given.options));
  op.run_on_device([&](Context& c) { linear(c, given.x, given.w, result.view, given.options); });
  return result.array;
}

/// `outs` holds an array or None for each field of LinearGradients.
void differentiate_linear(const nb::tuple& arguments, handle grad, const nb::tuple& outs) {
  Operation op("linear_backward");
  const LinearArguments given(op, arguments);
  const ConstTensor gradient = op.tensor("grad", grad);
  const LinearGradients out{optional_output(op, outs[0]), optional_output(op, outs[1]),
                            optional_output(op, outs[2])};
  op.run_on_device(
      [&](Context& c) { linear_backward(c, given.x, given.w, gradient, out, given.options); });
}

void pack_weights(PackedWeights* self, handle w, handle precision, const nb::tuple& placement) {
  Operation op("PackedWeights");
  const Weights source = matrix_or_stack(op, w);
  PackedWeightsOptions options{op.precision(precision)};
  read_placement(op, placement, options);
  new (self) PackedWeights(
      op.run_on_device([&](Context& c) { return PackedWeights(c, source, options); }));
}

/// (shape, nbytes, the precision's position in its enum or -1).
nb::tuple describe_packed(const PackedWeights& packed) {
  const std::optional<Precision> precision = packed.precision();
  return nb::make_tuple(nb::tuple(list_of(packed.shape())), packed.nbytes(),
                        precision ? static_cast<int>(*precision) : -1);
}

const Bindings kBindings([](nb::module_& module) {
  // The package's PackedWeights derives from this, which makes it quick to recognise.
  nb::class_<PackedWeights>(module, "PackedWeights")
      .def("__init__", &pack_weights, nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("placement_of", &placement_of<PackedWeights>);
  module.def("cache_counts_of", &cache_counts_of<PackedWeights>);
  module.def("describe_packed", &describe_packed);
  module.def("linear", &run_linear, nb::arg(), nb::arg().none());
  module.def("linear_backward", &differentiate_linear);
});

}  // namespace
}  // namespace halmoe::python
