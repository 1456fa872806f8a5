#include "tests/promises/operation.h"
#include "tests/reference/layer.h"

namespace halmoe::test {
namespace {

void draw_activation(Dice& dice, Arguments& a) {
  a.numbers["gating"] = dice.pick({0, 0, 1, 2});
  const bool is_gated = a.number<Gating>("gating") != Gating::none;
  a.numbers["activation"] = dice.below(is_gated ? 6 : 5);
  if (is_gated && dice.one_in(3)) a.reals["limit"] = 0.7f;
  const bool is_gpt_oss = a.number<Activation>("activation") == Activation::gpt_oss;
  if (is_gpt_oss && dice.one_in(2)) a.reals["alpha"] = 0.5f;
}

/// The inputs that the three operations share. An unrouted slot's weight is NaN.
Arguments draw_layer(Dice& dice, bool is_quantized) {
  Arguments a{.numbers = {{"lists", dice.pick({0, 0, 1})}, {"packs", dice.pick({0, 0, 1})}}};
  draw_activation(dice, a);
  if (dice.one_in(2)) a.numbers["precision"] = dice.below(3);
  // The matrix units need every weight to be bfloat16, which three free choices seldom give.
  const bool is_bfloat16 = dice.one_in(2);
  const int64_t experts = dice.few(4);
  const Dims picks{dice.rows(), dice.few(3)};
  const auto draw_width = [&] {
    const int64_t block = is_quantized ? dice.pick({32, 32, 256, 256, 16, 14, 1}) : 1;
    return (dice.width() + block - 1) / block * block;
  };
  const int64_t width = draw_width();
  const int64_t hidden = draw_width();
  const auto add_weights = [&](const char* name, int64_t rows, int64_t depth) {
    if (is_quantized && !dice.one_in(6))
      return add_quantized(dice, a, name, {experts, rows, depth});
    a.inputs.emplace(name, dice.array(is_bfloat16 ? bf16 : dice.pick(kFloats),
                                      {experts, rows, depth}, 3 / std::sqrt(depth + 1)));
  };
  const auto gating = a.number<Gating>("gating");
  const int64_t projected = gating == Gating::none ? hidden : 2 * hidden;
  const bool has_up = gating == Gating::concat && dice.one_in(3);
  add_weights("gate_up", has_up ? hidden : projected, width);
  if (has_up) add_weights("up", hidden, width);
  add_weights("down", width, hidden);
  if (dice.one_in(2)) a.inputs.emplace("gate_up_bias", dice.floats({experts, projected}));
  if (dice.one_in(2)) a.inputs.emplace("down_bias", dice.floats({experts, width}));

  const Array ids = dice.indices(picks, experts == 0 || dice.one_in(2) ? -1 : 0, experts);
  const Array weights = dice.floats(picks);
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0) weights.set(i, kNaN);
  }
  a.inputs.insert(
      {{"x", dice.floats({picks[0], width})}, {"expert_ids", ids}, {"weights", weights}});
  return a;
}

Dims pre_activations_shape(const Arguments& a) {
  return {a["expert_ids"].size(), a["gate_up"].shape()[1] * (a.inputs.contains("up") ? 2 : 1)};
}

template <class Options>
Options layer_options(const Arguments& a) {
  Options options{.up = a.inputs.contains("up") ? std::optional(weights_of(a, "up")) : std::nullopt,
                  .gate_up_bias = find(a.inputs, "gate_up_bias"),
                  .down_bias = find(a.inputs, "down_bias"),
                  .gating = a.number<Gating>("gating"),
                  .activation = a.number<Activation>("activation"),
                  .alpha = find(a.reals, "alpha"),
                  .limit = find(a.reals, "limit")};
  const PackedWeightsOptions packing = packing_options_of(a);
  options.precision = packing.precision;
  if constexpr (std::same_as<Options, ExpertsOptions>) {
    options.batch_invariant = packing.batch_invariant;
    options.cache_slots = packing.cache_slots;
  }
  return options;
}

MoeOptions moe_options(const Arguments& a) {
  auto options = layer_options<MoeOptions>(a);
  options.addend = find(a.inputs, "addend");
  options.pre_activations = find(a.outputs, "pre_activations");
  return options;
}

/// Gate and up in one tensor, as the references take them.
Array joined_gate_up(const Arguments& a) {
  Array gate = floats_of(a, "gate_up");
  if (!a.inputs.contains("up")) return gate;
  const Dims shape = gate.shape();
  Array joined(f64, {shape[0], 2 * shape[1], shape[2]});
  copy_elements(Array(f64, shape, gate.values()), joined.slice(1, 0, shape[1]));
  copy_elements(Array(f64, shape, floats_of(a, "up").values()),
                joined.slice(1, shape[1], shape[1]));
  return joined;
}

Arguments draw_forward(Dice& dice) {
  Arguments a = draw_layer(dice, dice.one_in(3));
  if (dice.one_in(2)) a.inputs.emplace("addend", dice.floats(a["x"].shape()));
  a.outputs = {{"out", {a["x"].dtype(), a["x"].shape()}}};
  if (dice.one_in(2)) {
    a.outputs.emplace("pre_activations", Array(dice.pick(kFloats), pre_activations_shape(a)));
  }
  return a;
}

BoundCall bind_moe(Arguments& a) {
  return [x = a["x"], ids = a["expert_ids"], weights = a["weights"],
          gate_up = GivenWeights(a, "gate_up"), down = GivenWeights(a, "down"), out = a.out(),
          options = moe_options(a)](Context& context) mutable {
    moe(context, x, ids, weights, gate_up.in(context), down.in(context), out, options);
  };
}

/// The first call packs the weights.
BoundCall bind_experts(Arguments& a) {
  return [x = a["x"], ids = a["expert_ids"], weights = a["weights"],
          gate_up = GivenWeights(a, "gate_up"), down = GivenWeights(a, "down"), out = a.out(),
          options = layer_options<ExpertsOptions>(a),
          per_call = ForwardOptions{find(a.inputs, "addend"), find(a.outputs, "pre_activations")},
          experts = std::optional<Experts>()](Context& context) mutable {
    if (!experts) experts = Experts(context, gate_up.in(context), down.in(context), options);
    (*experts)(context, x, ids, weights, out, per_call);
  };
}

Tensors expected_forward(const Arguments& a) {
  const Array gate_up = joined_gate_up(a);
  const Array down = floats_of(a, "down");
  if (has_wild_blocks(a)) return a.outputs;
  const MoeOptions options = moe_options(a);
  Tensors results{
      {"out", reference::moe(a["x"], a["expert_ids"], a["weights"], gate_up, down, options)}};
  if (options.pre_activations) {
    results.emplace("pre_activations",
                    reference::pre_activations(a["x"], a["expert_ids"], gate_up, options));
  }
  return results;
}

Arguments draw_moe_backward(Dice& dice) {
  Arguments a = draw_layer(dice, dice.one_in(4));
  if (dice.one_in(5)) {
    a.numbers["packs"] = kAsExperts;
    want_gradients(dice, a, {"gate_up", "up", "down", "gate_up_bias", "down_bias"});
  } else {
    want_gradients(dice, a, {"gate_up", "down"});
  }
  a.inputs.emplace("grad", dice.floats(a["x"].shape()));
  a.inputs.emplace("pre_activations", dice.floats(pre_activations_shape(a), 2));
  return a;
}

BoundCall bind_moe_backward(Arguments& a) {
  const auto of = [&](const std::string& name) { return find(a.outputs, "out." + name); };
  const MoeGradients out{of("x"),  of("weights"),      of("gate_up"),  of("down"),
                         of("up"), of("gate_up_bias"), of("down_bias")};
  return [x = a["x"], ids = a["expert_ids"], weights = a["weights"],
          gate_up = GivenWeights(a, "gate_up"), down = GivenWeights(a, "down"),
          saved = a["pre_activations"], grad = a["grad"], out,
          options = layer_options<ExpertsOptions>(a),
          is_experts = find(a.numbers, "packs") == kAsExperts,
          experts = std::optional<Experts>()](Context& context) mutable {
    if (!is_experts) {
      return moe_backward(context, x, ids, weights, gate_up.in(context), down.in(context), saved,
                          grad, out, options);
    }
    if (!experts) experts = Experts(context, gate_up.in(context), down.in(context), options);
    moe_backward(context, x, ids, weights, *experts, saved, grad, out);
  };
}

Tensors expected_moe_backward(const Arguments& a) {
  if (has_wild_blocks(a)) return a.outputs;
  const reference::LayerGradients g = reference::moe_backward(
      a["x"], a["expert_ids"], a["weights"], joined_gate_up(a), floats_of(a, "down"),
      a["pre_activations"], a["grad"], moe_options(a));
  const int64_t rows = a["gate_up"].shape()[1];
  return {{"out.x", g.x},
          {"out.weights", g.weights},
          {"out.gate_up", g.gate_up.slice(1, 0, rows)},
          {"out.up", g.gate_up.slice(1, g.gate_up.shape()[1] - rows, rows)},
          {"out.down", g.down},
          {"out.gate_up_bias", g.gate_up_bias},
          {"out.down_bias", g.down_bias}};
}

}  // namespace

std::vector<Operation> layer_operations() {
  return {{"moe", draw_forward, bind_moe, expected_forward},
          {"Experts",
           draw_forward,
           bind_experts,
           expected_forward,
           false,
           {"gate_up", "up", "down", "gate_up_bias", "down_bias"}},
          {"moe_backward", draw_moe_backward, bind_moe_backward, expected_moe_backward}};
}

}  // namespace halmoe::test
