#include <numeric>

#include "tests/promises/operation.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

Arguments draw_scoring(Dice& dice) {
  return {.inputs = {{"logits", dice.floats({dice.rows(), dice.width()}, 3)}},
          .numbers = {{"scoring", dice.below(2)}, {"renormalize", dice.below(2)}},
          .reals = {{"scale", dice.one_in(2) ? 2.5f : 1.0f}}};
}

Arguments draw_route(Dice& dice) {
  Arguments a = draw_scoring(dice);
  const int64_t tokens = a["logits"].shape()[0];
  const int64_t experts = a["logits"].shape()[1];
  if (dice.one_in(2)) a.inputs.emplace("bias", dice.floats({experts}, 0.25));
  int64_t eligible = experts;
  if (experts > 0 && dice.one_in(2)) {
    const int64_t groups = std::gcd(experts, dice.pick({2, 12, 40, experts}));
    a.numbers["groups"] = groups;
    a.numbers["group_ranking"] = dice.below(2);
    eligible = experts / groups * (a.numbers["top_groups"] = 1 + dice.below(groups));
  }
  const int64_t top_k = a.numbers["top_k"] = std::min(dice.few(9), eligible);
  a.outputs = {{"expert_ids", {i32, {tokens, top_k}}}, {"weights", {f32, {tokens, top_k}}}};
  return a;
}

RouteOptions route_options(const Arguments& a) {
  return {.scoring = a.number<Scoring>("scoring"),
          .renormalize = a.number<bool>("renormalize"),
          .bias = find(a.inputs, "bias"),
          .groups = find(a.numbers, "groups"),
          .top_groups = find(a.numbers, "top_groups"),
          .scale = a.reals.at("scale"),
          .group_ranking = static_cast<GroupRanking>(find(a.numbers, "group_ranking").value_or(0))};
}

BoundCall bind_route(Arguments& a) {
  return [logits = a["logits"], top_k = a.numbers.at("top_k"), ids = a.outputs.at("expert_ids"),
          weights = a.outputs.at("weights"), options = route_options(a)](Context& context) {
    route(context, logits, top_k, ids, weights, options);
  };
}

/// Float32 may rank a near tie either way. A token is near one if tilting the bias changes its
/// picks, and then the outputs stand as they are.
Tensors expected_route(const Arguments& a) {
  const auto tilted = [&](double slope) {
    RouteOptions options = route_options(a);
    const Array bias(f64, {a["logits"].shape()[1]});
    for (int64_t e = 0; e < bias.size(); ++e) {
      bias.set(e, (options.bias ? a["bias"].at({e}) : 0) + slope * static_cast<double>(e));
    }
    options.bias = bias;
    return reference::route(a["logits"], a.numbers.at("top_k"), options);
  };
  const reference::Routed up = tilted(1e-6);
  const reference::Routed down = tilted(-1e-6);
  for (int64_t token = 0; token < up.weights.shape()[0]; ++token) {
    if (has_same_bits(up.expert_ids.entry(token), down.expert_ids.entry(token))) continue;
    copy_elements(a.outputs.at("expert_ids").entry(token), up.expert_ids.entry(token));
    const Array weights = a.outputs.at("weights").entry(token);
    copy_elements(Array(f64, weights.shape(), weights.values()), up.weights.entry(token));
  }
  return {{"expert_ids", up.expert_ids}, {"weights", up.weights}};
}

Arguments draw_route_backward(Dice& dice) {
  Arguments a = draw_scoring(dice);
  const Array logits = a["logits"];
  const Dims picks{logits.shape()[0], std::min(dice.few(9), logits.shape()[1])};
  a.inputs.emplace("expert_ids", dice.indices(picks, 0, logits.shape()[1]));
  a.inputs.emplace("grad", dice.floats(picks));
  a.outputs = {{"out", {logits.dtype(), logits.shape()}}};
  return a;
}

BoundCall bind_route_backward(Arguments& a) {
  return [logits = a["logits"], ids = a["expert_ids"], grad = a["grad"], out = a.out(),
          options = route_options(a)](Context& context) {
    route_backward(context, logits, ids, grad, out, options);
  };
}

Tensors expected_route_backward(const Arguments& a) {
  return {{"out",
           reference::route_backward(a["logits"], a["expert_ids"], a["grad"], route_options(a))}};
}

Arguments draw_plan(Dice& dice) {
  const int64_t experts = dice.few(dice.pick({5, 250}));
  const Dims shape = dice.one_in(4) ? Dims{dice.rows()} : Dims{dice.rows(), dice.few(4)};
  const int64_t lowest = experts == 0 || dice.one_in(2) ? -1 : 0;
  Arguments a{.inputs = {{"expert_ids", dice.indices(shape, lowest, experts)}},
              .numbers = {{"num_experts", experts}, {"pad_to", dice.pick({1, 1, 3, 16})}}};
  if (a.numbers["pad_to"] == 1 && dice.one_in(2)) a.numbers["capacity"] = dice.few(5);
  return a;
}

PlanOptions plan_options(const Arguments& a) {
  return {.pad_to = a.numbers.at("pad_to"), .capacity = find(a.numbers, "capacity")};
}

BoundCall bind_plan(Arguments& a) {
  return [&result = a.plan, ids = a["expert_ids"], experts = a.numbers.at("num_experts"),
          options = plan_options(a)](Context& context) {
    result = plan(context, ids, experts, options);
  };
}

Tensors expected_plan(const Arguments& a) {
  const auto planned =
      reference::plan(a["expert_ids"], a.numbers.at("num_experts"), plan_options(a));
  const auto array = [](const Values& values) { return Array(i32, {std::ssize(values)}, values); };
  return {{"indices", array(planned.indices)},
          {"counts", array(planned.counts)},
          {"offsets", array(planned.offsets)}};
}

/// A permutation, or rows with padding and drops. It has every tensor of the three operations.
Arguments draw_routing(Dice& dice) {
  const int64_t tokens = dice.rows();
  const int64_t top_k = dice.few(dice.pick({3, 9}));
  const int64_t width = dice.width();
  Values assignments(tokens * top_k);
  std::iota(assignments.begin(), assignments.end(), 0);
  Arguments a{.numbers = {{"top_k", top_k}}};
  const Array weights = dice.floats({tokens * top_k});
  dice.shuffle(assignments);
  if (top_k == 0 || dice.one_in(2)) {
    a.numbers["num_tokens"] = tokens;
    for (int64_t drops = dice.below(3); drops > 0 && !assignments.empty(); --drops) {
      poison_row(weights, static_cast<int64_t>(assignments.back()));
      assignments.pop_back();
    }
    assignments.resize(assignments.size() + dice.few(4), -1);
    dice.shuffle(assignments);
  }
  const Array routed = dice.floats({std::ssize(assignments), width});
  for (int64_t row = 0; row < std::ssize(assignments); ++row) {
    if (assignments[row] < 0) poison_row(routed, row);
  }
  a.inputs = {{"indices", dice.indices({std::ssize(assignments)}, assignments)},
              {"routed", routed},
              {"x", dice.floats({tokens, width})}};
  if (!dice.one_in(3)) {
    a.inputs.emplace("weights", dice.one_in(2) ? weights : weights.restrided({tokens, top_k}, {}));
  }
  return a;
}

Routing routing_of(const Arguments& a) {
  const auto tokens = find(a.numbers, "num_tokens");
  const int64_t top_k = a.numbers.at("top_k");
  return tokens ? Routing(a["indices"], top_k, *tokens) : Routing(a["indices"], top_k);
}

Arguments draw_gather(Dice& dice) {
  Arguments a = draw_routing(dice);
  a.outputs = {{"out", {a["x"].dtype(), a["routed"].shape()}}};
  a.inputs.erase("routed");
  return a;
}

Arguments draw_scatter(Dice& dice) {
  Arguments a = draw_routing(dice);
  a.outputs = {{"out", {a["routed"].dtype(), a["x"].shape()}}};
  a.inputs.erase("x");
  return a;
}

template <auto move_rows>
BoundCall bind_rows(Arguments& a) {
  return [rows = a[a.inputs.contains("x") ? "x" : "routed"], routing = routing_of(a), out = a.out(),
          options = RoutingOptions{find(a.inputs, "weights")}](Context& context) {
    move_rows(context, rows, routing, out, options);
  };
}

Tensors expected_gather(const Arguments& a) {
  return {{"out", reference::gather(a["x"], a["indices"], a.numbers.at("top_k"),
                                    find(a.inputs, "weights"))}};
}

Tensors expected_scatter(const Arguments& a) {
  const int64_t top_k = a.numbers.at("top_k");
  const auto tokens = find(a.numbers, "num_tokens");
  return {{"out", reference::scatter(a["routed"], a["indices"],
                                     tokens ? *tokens : a["indices"].size() / top_k, top_k,
                                     find(a.inputs, "weights"))}};
}

Arguments draw_scatter_wgrad(Dice& dice) {
  Arguments a = draw_routing(dice);
  a.inputs = {{"indices", a["indices"]}, {"routed", a["routed"]}, {"grad", a["x"]}};
  a.outputs = {{"out", {f32, {a["grad"].shape()[0] * a.numbers["top_k"]}}}};
  return a;
}

BoundCall bind_scatter_wgrad(Arguments& a) {
  return [routed = a["routed"], grad = a["grad"], routing = routing_of(a),
          out = a.out()](Context& context) { scatter_wgrad(context, routed, grad, routing, out); };
}

Tensors expected_scatter_wgrad(const Arguments& a) {
  return {{"out",
           reference::scatter_wgrad(a["routed"], a["grad"], a["indices"], a.numbers.at("top_k"))}};
}

}  // namespace

std::vector<Operation> routing_operations() {
  return {{"route", draw_route, bind_route, expected_route},
          {"route_backward", draw_route_backward, bind_route_backward, expected_route_backward},
          {"plan", draw_plan, bind_plan, expected_plan},
          {"gather", draw_gather, bind_rows<gather>, expected_gather, true},
          {"scatter", draw_scatter, bind_rows<scatter>, expected_scatter, true},
          {"scatter_wgrad", draw_scatter_wgrad, bind_scatter_wgrad, expected_scatter_wgrad, true}};
}

}  // namespace halmoe::test
