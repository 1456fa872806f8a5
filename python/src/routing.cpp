#include "python/src/operation.h"

namespace halmoe::python {
namespace {

using nb::handle;

nb::tuple route_tokens(handle logits, handle top_k, handle scoring, bool renormalize, handle bias,
                       handle groups, handle top_groups, handle scale, handle group_ranking) {
  Operation op("route");
  const ConstTensor scores = op.tensor("logits", logits, kTokenScores);
  const std::int64_t k = op.integer("top_k", top_k);
  const RouteOptions options{.scoring = op.scoring(scoring),
                             .renormalize = renormalize,
                             .bias = op.optional_tensor("bias", bias, kScores),
                             .groups = op.optional_integer("groups", groups),
                             .top_groups = op.optional_integer("top_groups", top_groups),
                             .scale = op.number("scale", scale),
                             .group_ranking = op.choice<GroupRanking>(
                                 "group_ranking", group_ranking, {"top2_sum", "max"})};
  const Dims shape = route_shape(scores, k);
  const Output ids = op.output_by_token(nb::none(), logits, DType::i32, shape);
  const Output weights = op.output_by_token(nb::none(), logits, DType::f32, shape);
  op.run_on_device([&](Context& c) { route(c, scores, k, ids.view, weights.view, options); });
  return nb::make_tuple(ids.array, weights.array);
}

/// A Plan, and the kind and shape of the array that its ids were.
struct PythonPlan {
  Plan plan;
  bool is_torch;
  Dims shape;

  /// A copy, so that the plan stays as it was checked.
  [[nodiscard]] nb::object array_of(const ConstTensor& values) const {
    if (values.device().type != DeviceType::cpu) return copy_from_plan(values);
    nb::object copy = new_array(is_torch, DType::i32, values.shape());
    std::copy_n(static_cast<const std::int32_t*>(values.data()), values.shape()[0],
                static_cast<std::int32_t*>(view_of_new_array(copy).data()));
    return copy;
  }
};

PythonPlan make_plan(handle expert_ids, handle num_experts, handle pad_to, handle capacity) {
  Operation op("plan");
  const ConstTensor ids = op.tensor("expert_ids", expert_ids, kTokenIds);
  Dims shape = ids.shape();
  if (!op.token_axes().empty()) {
    shape = op.token_axes();
    shape.push_back(ids.shape()[1]);
  }
  const std::int64_t experts = op.integer("num_experts", num_experts);
  const PlanOptions options{.pad_to = op.integer("pad_to", pad_to),
                            .capacity = op.optional_integer("capacity", capacity)};
  return {op.run_on_device([&](Context& c) { return plan(c, ids, experts, options); }),
          is_torch_tensor(expert_ids), shape};
}

/// From the tuple (a Plan or indices, top_k, num_tokens). The last marks a plan's own indices,
/// and the shape of that plan's ids may follow it.
Routing routing_of(Operation& op, const nb::tuple& given) {
  const handle routing = given[0];
  const auto k = op.optional_integer("top_k", given[1]);
  const auto tokens = op.optional_integer("num_tokens", given[2]);
  if (nb::isinstance<PythonPlan>(routing)) {
    const auto& made = nb::cast<const PythonPlan&>(routing);
    op.add_token_axes("the plan", made.shape);
    return {made.plan, k};
  }
  if (given.size() > 3) op.add_token_axes("the plan", op.dims("the plan's shape", given[3]));
  if (!k) op.fail(ErrorKind::value, "top_k", "is needed where routing is not a Plan");
  const ConstTensor indices = op.tensor("indices", routing, kIndices);
  return tokens ? Routing(indices, *k, *tokens) : Routing(indices, *k);
}

nb::object gather_rows(handle x, const nb::tuple& routing, handle weights, handle out) {
  Operation op("gather");
  const ConstTensor source = op.tensor("x", x, kTokenRows);
  const Routing order = routing_of(op, routing);
  const RoutingOptions options{.weights = op.optional_tensor("weights", weights, kTokenScores)};
  const Output result = op.output(out, x, source.dtype(), gather_shape(source, order));
  op.run_on_device([&](Context& c) { gather(c, source, order, result.view, options); });
  return result.array;
}

nb::object scatter_rows(handle routed, const nb::tuple& routing, handle weights, handle out) {
  Operation op("scatter");
  const ConstTensor rows = op.tensor("routed", routed);
  const Routing order = routing_of(op, routing);
  const RoutingOptions options{.weights = op.optional_tensor("weights", weights, kTokenScores)};
  const Output result = op.output_by_token(out, routed, rows.dtype(), scatter_shape(rows, order));
  op.run_on_device([&](Context& c) { scatter(c, rows, order, result.view, options); });
  return result.array;
}

nb::object weight_gradient(handle routed, handle grad, const nb::tuple& routing, handle out) {
  Operation op("scatter_wgrad");
  const ConstTensor rows = op.tensor("routed", routed);
  const ConstTensor gradient = op.tensor("grad", grad, kTokenRows);
  const Routing order = routing_of(op, routing);
  const Output result = op.output(out, routed, DType::f32, scatter_wgrad_shape(order));
  op.run_on_device([&](Context& c) { scatter_wgrad(c, rows, gradient, order, result.view); });
  return result.array;
}

const Bindings kBindings([](nb::module_& module) {
  nb::class_<PythonPlan>(module, "Plan")
      .def("indices", [](const PythonPlan& p) { return p.array_of(p.plan.indices()); })
      .def("counts", [](const PythonPlan& p) { return p.array_of(p.plan.counts()); })
      .def("offsets", [](const PythonPlan& p) { return p.array_of(p.plan.offsets()); })
      .def("num_tokens", [](const PythonPlan& p) { return p.plan.num_tokens(); })
      .def("top_k", [](const PythonPlan& p) { return p.plan.top_k(); })
      .def("num_experts", [](const PythonPlan& p) { return p.plan.num_experts(); })
      .def("shape", [](const PythonPlan& p) { return list_of(p.shape); })
      .def("num_rows", [](const PythonPlan& p) { return p.plan.num_rows(); });
  define<&route_tokens>(module, "route");
  define<&make_plan>(module, "plan");
  define<&gather_rows>(module, "gather");
  define<&scatter_rows>(module, "scatter");
  define<&weight_gradient>(module, "scatter_wgrad");
});

}  // namespace
}  // namespace halmoe::python
