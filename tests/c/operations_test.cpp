// On random calls from the table of operations, C gives the bits that C++ gives.

#include "tests/c/c_call.h"

namespace halmoe::test {
namespace {

using Shape = std::function<halmoe_status(halmoe_dims*)>;

/// One call of the table, by the names of its arguments.
class CCall : public CArguments {
 public:
  explicit CCall(Arguments& arguments) : a_(arguments) {}

  [[nodiscard]] halmoe_context* context() const { return context_.get(); }

  /// Null if the call has no such tensor.
  const DLTensor* operator[](const std::string& name) {
    for (const auto* tensor : a_.tensors()) {
      if (tensor->first == name) return view(tensor->second);
    }
    return nullptr;
  }
  [[nodiscard]] int32_t number(const std::string& name) const {
    return static_cast<int32_t>(find(a_.numbers, name).value_or(0));
  }
  /// For an enumeration whose 0 is the default.
  [[nodiscard]] int32_t choice(const std::string& name) const {
    return a_.numbers.contains(name) ? number(name) + 1 : 0;
  }
  [[nodiscard]] const int64_t* number_at(const std::string& name) const {
    return a_.numbers.contains(name) ? &a_.numbers.at(name) : nullptr;
  }
  [[nodiscard]] const float* real_at(const std::string& name) const {
    return a_.reals.contains(name) ? &a_.reals.at(name) : nullptr;
  }
  [[nodiscard]] halmoe_dims dims(const std::string& name) const {
    return dims_of(a_.lists.at(name));
  }

  const halmoe_weights* in_place(const std::string& name) {
    if (!a_.inputs.contains(name)) return nullptr;
    const Array& stacked = a_[name];
    const bool is_quantized = a_.is_blocks(name);
    if (number("lists") == 0 || stacked.shape()[0] == 0) {
      return is_quantized ? weights(quantized_of(a_, name)) : weights(stacked);
    }
    std::vector<const halmoe_weights*> matrices(stacked.shape()[0]);
    for (int64_t e = 0; e < std::ssize(matrices); ++e) {
      matrices[e] = is_quantized ? weights(quantized_of(a_, name)[e]) : weights(stacked.entry(e));
    }
    return list(matrices);
  }
  const halmoe_weights* maybe_packed(const std::string& name) {
    if (number("packs") == 0) return in_place(name);
    return packed(context(), in_place(name), choice("precision"));
  }

  /// The function gives the shape of this output.
  void expect_shape(const std::string& output, const Shape& shape_of) const {
    halmoe_dims shape;
    check(shape_of(&shape));
    EXPECT_EQ(dims_of(shape), a_.outputs.at(output).shape());
  }
  void keep_result(const std::string& name, const DLTensor* tensor) {
    a_.outputs.emplace(name, copy_of(*tensor));
  }

 private:
  Arguments& a_;
  Owned<halmoe_context> context_ = new_context();
};

halmoe_route_options route_options(CCall& c) {
  return {.struct_size = sizeof(halmoe_route_options),
          .scoring = c.number("scoring"),
          .group_ranking = c.number("group_ranking"),
          .bias = c["bias"],
          .groups = c.number("groups"),
          .top_groups = c.number("top_groups"),
          .scale = c.real_at("scale"),
          .renormalize = c.number("renormalize")};
}

halmoe_status route(CCall& c) {
  const auto options = route_options(c);
  c.expect_shape("weights", std::bind_front(halmoe_route_shape, c["logits"], c.number("top_k")));
  return halmoe_route(c.context(), c["logits"], c.number("top_k"), c["expert_ids"], c["weights"],
                      &options);
}

halmoe_status route_backward(CCall& c) {
  const auto options = route_options(c);
  return halmoe_route_backward(c.context(), c["logits"], c["expert_ids"], c["grad"], c["out"],
                               &options);
}

halmoe_status plan(CCall& c) {
  const halmoe_plan_options options{sizeof options, c.number("pad_to"), c.number_at("capacity")};
  const halmoe_plan* made = c.own(halmoe_plan_destroy, [&](auto out) {
    return halmoe_plan_create(c.context(), c["expert_ids"], c.number("num_experts"), &options, out);
  });
  c.keep_result("indices", halmoe_plan_indices(made));
  c.keep_result("counts", halmoe_plan_counts(made));
  c.keep_result("offsets", halmoe_plan_offsets(made));
  return HALMOE_OK;
}

halmoe_routing routing_of(CCall& c) {
  return {sizeof(halmoe_routing), nullptr, c["indices"], c.number("top_k"),
          c.number_at("num_tokens")};
}

template <auto move, auto shape_of>
halmoe_status move_rows(CCall& c) {
  const DLTensor* rows = c["x"] != nullptr ? c["x"] : c["routed"];
  const halmoe_routing routing = routing_of(c);
  const halmoe_routing_options options{sizeof options, c["weights"]};
  c.expect_shape("out", std::bind_front(shape_of, rows, &routing));
  return move(c.context(), rows, &routing, c["out"], &options);
}

halmoe_status scatter_wgrad(CCall& c) {
  const halmoe_routing routing = routing_of(c);
  c.expect_shape("out", std::bind_front(halmoe_scatter_wgrad_shape, &routing));
  return halmoe_scatter_wgrad(c.context(), c["routed"], c["grad"], &routing, c["out"]);
}

halmoe_status gather_mm(CCall& c) {
  const halmoe_gather_mm_options options{sizeof options, c["lhs_indices"], c["rhs_indices"],
                                         c.number("num_batch_axes"), c.number("flat_indices")};
  c.expect_shape("out", std::bind_front(halmoe_gather_mm_shape, c["lhs"], c["rhs"], &options));
  return halmoe_gather_mm(c.context(), c["lhs"], c["rhs"], c["out"], &options);
}

halmoe_status grouped_mm(CCall& c) {
  c.expect_shape("out", std::bind_front(halmoe_grouped_mm_shape, c["x"], c.in_place("w")));
  return halmoe_grouped_mm(c.context(), c["x"], c.in_place("w"), c["offsets"], c["out"]);
}

halmoe_status grouped_mm_wgrad(CCall& c) {
  c.expect_shape("out",
                 std::bind_front(halmoe_grouped_mm_wgrad_shape, c["x"], c["grad"], c["offsets"]));
  return halmoe_grouped_mm_wgrad(c.context(), c["x"], c["grad"], c["offsets"], c["out"]);
}

halmoe_linear_options linear_options(CCall& c) {
  return {sizeof(halmoe_linear_options), c["expert_ids"], c["bias"], c.choice("precision")};
}

halmoe_status linear(CCall& c) {
  const auto options = linear_options(c);
  const halmoe_weights* w = c.maybe_packed("w");
  c.expect_shape("out", std::bind_front(halmoe_linear_shape, c["x"], w, &options));
  return halmoe_linear(c.context(), c["x"], w, c["out"], &options);
}

halmoe_status linear_backward(CCall& c) {
  const auto options = linear_options(c);
  const halmoe_linear_gradients out{sizeof out, c["out.x"], c["out.w"], c["out.bias"]};
  return halmoe_linear_backward(c.context(), c["x"], c.maybe_packed("w"), c["grad"], &out,
                                &options);
}

/// The layer's weights and options.
struct Layer {
  const halmoe_weights* gate_up;
  const halmoe_weights* down;
  halmoe_experts_options options;
  halmoe_forward_options forward;

  explicit Layer(CCall& c)
      : gate_up(c.maybe_packed("gate_up")),
        down(c.maybe_packed("down")),
        options{.struct_size = sizeof options,
                .up = c.in_place("up"),
                .gate_up_bias = c["gate_up_bias"],
                .down_bias = c["down_bias"],
                .gating = c.number("gating"),
                .activation = c.number("activation"),
                .alpha = c.real_at("alpha"),
                .limit = c.real_at("limit"),
                .precision = c.choice("precision")},
        forward{sizeof forward, c["addend"], c["pre_activations"]} {}

  const halmoe_experts* experts(CCall& c) const {
    return c.own(halmoe_experts_destroy,
                 std::bind_front(halmoe_experts_create, c.context(), gate_up, down, &options));
  }
};

halmoe_status moe(CCall& c) {
  const Layer layer(c);
  return halmoe_moe(c.context(), c["x"], c["expert_ids"], c["weights"], layer.gate_up, layer.down,
                    c["out"], &layer.options, &layer.forward);
}

halmoe_status experts(CCall& c) {
  const Layer layer(c);
  return halmoe_experts_forward(c.context(), layer.experts(c), c["x"], c["expert_ids"],
                                c["weights"], c["out"], &layer.forward);
}

halmoe_status moe_backward(CCall& c) {
  const Layer layer(c);
  const halmoe_moe_gradients out{
      sizeof out,    c["out.x"],  c["out.weights"],      c["out.gate_up"],
      c["out.down"], c["out.up"], c["out.gate_up_bias"], c["out.down_bias"]};
  if (c.number("packs") == kAsExperts) {
    return halmoe_experts_backward(c.context(), layer.experts(c), c["x"], c["expert_ids"],
                                   c["weights"], c["pre_activations"], c["grad"], &out);
  }
  return halmoe_moe_backward(c.context(), c["x"], c["expert_ids"], c["weights"], layer.gate_up,
                             layer.down, c["pre_activations"], c["grad"], &out, &layer.options);
}

halmoe_status quantize(CCall& c) {
  const halmoe_dims shape = dims_of(ConstTensor(*c["w"]).shape());
  const halmoe_format format = c.number("format");
  c.expect_shape("out", std::bind_front(halmoe_quantized_shape, &shape, format));
  if (c["scales"] != nullptr)
    c.expect_shape("scales", std::bind_front(halmoe_quantized_scales_shape, &shape, format));
  return halmoe_quantize(c.context(), c["w"], format, c["out"], c["scales"]);
}

halmoe_status dequantize(CCall& c) {
  return halmoe_dequantize(c.context(), c.in_place("w"), c["out"]);
}

halmoe_status xla_scatter(CCall& c) {
  const halmoe_xla_scatter_options options{
      .struct_size = sizeof options,
      .update_window_dims = c.dims("window"),
      .inserted_window_dims = c.dims("collapsed"),
      .scattered_dims_to_operand_dims = c.dims("start_map"),
      .input_batching_dims = c.dims("operand_batching"),
      .scatter_indices_batching_dims = c.dims("index_batching"),
      .index_vector_dim = c.number_at("index_vector_dim"),
      .indices_are_sorted = c.number("hints"),
      .unique_indices = c.number("hints"),
      .reduce_mode = c.number("reduce_mode"),
      .out_of_bounds = c.choice("out_of_bounds")};
  return halmoe_xla_scatter(c.context(), c["dst"], c["index"], c["src"], c["out"], &options);
}

halmoe_status xla_gather(CCall& c) {
  const halmoe_xla_gather_options options{.struct_size = sizeof options,
                                          .slice_sizes = c.dims("slice_sizes"),
                                          .offset_dims = c.dims("window"),
                                          .collapsed_slice_dims = c.dims("collapsed"),
                                          .start_index_map = c.dims("start_map"),
                                          .operand_batching_dims = c.dims("operand_batching"),
                                          .start_indices_batching_dims = c.dims("index_batching"),
                                          .index_vector_dim = c.number_at("index_vector_dim"),
                                          .indices_are_sorted = c.number("hints"),
                                          .out_of_bounds = c.choice("out_of_bounds")};
  c.expect_shape("out", std::bind_front(halmoe_xla_gather_shape, c["src"], c["index"], &options));
  return halmoe_xla_gather(c.context(), c["src"], c["index"], c["out"], &options);
}

const std::map<std::string, halmoe_status (*)(CCall&)> kCalls{
    {"route", route},
    {"route_backward", route_backward},
    {"plan", plan},
    {"gather", move_rows<halmoe_gather, halmoe_gather_shape>},
    {"scatter", move_rows<halmoe_scatter, halmoe_scatter_shape>},
    {"scatter_wgrad", scatter_wgrad},
    {"gather_mm", gather_mm},
    {"grouped_mm", grouped_mm},
    {"grouped_mm_wgrad", grouped_mm_wgrad},
    {"linear", linear},
    {"linear_backward", linear_backward},
    {"moe", moe},
    {"Experts", experts},
    {"moe_backward", moe_backward},
    {"quantize", quantize},
    {"dequantize", dequantize},
    {"xla_scatter", xla_scatter},
    {"xla_gather", xla_gather}};

using Operations = testing::TestWithParam<std::size_t>;
INSTANTIATE_TEST_SUITE_P(, Operations, testing::Range(std::size_t{0}, all_operations().size()),
                         [](const auto& info) { return all_operations()[info.param].name; });

TEST_P(Operations, GiveTheBitsOfCpp) {
  const Operation& operation = all_operations()[GetParam()];
  ASSERT_TRUE(kCalls.contains(operation.name)) << "the C interface lacks it";
  Context context;
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Dice dice(Scale::small_or_empty, seed);
    Arguments a = operation.draw(dice);
    SCOPED_TRACE(testing::Message() << "seed " << seed << a);
    const Tensors expected = operation(context, a);
    CCall call(a);
    check(kCalls.at(operation.name)(call));
    EXPECT_TRUE(have_same_bits(a.outputs, expected));
  }
}

// The table passes the enumerations as numbers, so their names are held to C++'s here.
constexpr bool is(int32_t value, auto enumerator, int32_t offset = 0) {
  return value == static_cast<int32_t>(enumerator) + offset;
}
static_assert(is(HALMOE_SCORING_SIGMOID, Scoring::sigmoid) &&
              is(HALMOE_GROUP_RANKING_MAX, GroupRanking::max) &&
              is(HALMOE_GATING_INTERLEAVED, Gating::interleaved) &&
              is(HALMOE_GATING_NONE, Gating::none));
static_assert(is(HALMOE_ACTIVATION_GELU, Activation::gelu) &&
              is(HALMOE_ACTIVATION_GELU_TANH, Activation::gelu_tanh) &&
              is(HALMOE_ACTIVATION_RELU, Activation::relu) &&
              is(HALMOE_ACTIVATION_RELU2, Activation::relu2) &&
              is(HALMOE_ACTIVATION_GPT_OSS, Activation::gpt_oss));
static_assert(is(HALMOE_PRECISION_FLOAT32, Precision::float32, 1) &&
              is(HALMOE_PRECISION_BFLOAT16, Precision::bfloat16, 1) &&
              is(HALMOE_PRECISION_INT8, Precision::int8, 1));
static_assert(is(HALMOE_REDUCE_MODE_SUM, ReduceMode::sum) &&
              is(HALMOE_REDUCE_MODE_PROD, ReduceMode::prod) &&
              is(HALMOE_REDUCE_MODE_MIN, ReduceMode::min) &&
              is(HALMOE_REDUCE_MODE_MAX, ReduceMode::max));
static_assert(is(HALMOE_OUT_OF_BOUNDS_DROP, OutOfBounds::drop, 1) &&
              is(HALMOE_OUT_OF_BOUNDS_DROP_ELEMENTS, OutOfBounds::drop_elements, 1) &&
              is(HALMOE_OUT_OF_BOUNDS_CLIP, OutOfBounds::clip, 1) &&
              is(HALMOE_OUT_OF_BOUNDS_ERROR, OutOfBounds::error, 1));

}  // namespace
}  // namespace halmoe::test
