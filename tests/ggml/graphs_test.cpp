// Each graph against ggml's CPU back end: in each format, packed and in place, at 1 and many
// tokens.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "ggml-backend-impl.h"
#include "tests/ggml/layer_graph.h"

namespace halmoe::ggml_test {
namespace {

constexpr std::array kTypes{
    GGML_TYPE_F32,     GGML_TYPE_F16,   GGML_TYPE_BF16,    GGML_TYPE_Q8_0,   GGML_TYPE_Q4_0,
    GGML_TYPE_Q4_1,    GGML_TYPE_Q5_0,  GGML_TYPE_Q5_1,    GGML_TYPE_Q2_K,   GGML_TYPE_Q3_K,
    GGML_TYPE_Q4_K,    GGML_TYPE_Q5_K,  GGML_TYPE_Q6_K,    GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS,
    GGML_TYPE_MXFP4,   GGML_TYPE_IQ3_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ2_S,  GGML_TYPE_IQ2_XS,
    GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ1_M, GGML_TYPE_IQ1_S};

template <auto kFunction>
ggml_tensor* of_one(ggml_context* context, ggml_tensor* x, ggml_tensor* /*up*/) {
  return kFunction(context, x);
}

// Their limits are low enough to cut many values.
ggml_tensor* gpt_oss(ggml_context* context, ggml_tensor* gate, ggml_tensor* up) {
  return ggml_swiglu_oai(context, gate, up, 1.3f, 1.5f);
}
#if GGML_BACKEND_API_VERSION >= 3
ggml_tensor* clamped(ggml_context* context, ggml_tensor* gate, ggml_tensor* up) {
  return ggml_swiglu_clamp(context, gate, up, 1.5f);
}
#endif

/// Before, ggml has no id that skips a slot.
constexpr bool kSkips = GGML_BACKEND_API_VERSION >= 3;

ggml_tensor* squared_relu(ggml_context* context, ggml_tensor* x, ggml_tensor* /*up*/) {
  return ggml_sqr(context, ggml_relu(context, x));
}
ggml_tensor* squared_silu(ggml_context* context, ggml_tensor* x, ggml_tensor* /*up*/) {
  return ggml_sqr(context, ggml_silu(context, x));
}
ggml_tensor* halves_swapped(ggml_context* context, ggml_tensor* first, ggml_tensor* second) {
  return ggml_swiglu_split(context, second, first);
}

constexpr std::array kFusedForms{
    LayerForm{"gate and up apart"},
    LayerForm{"merged, with views", Gate::merged_with_views},
    LayerForm{"merged, with biases", Gate::merged, of_one<ggml_swiglu>, 3, true},
    LayerForm{.name = "gpt-oss", .activation = gpt_oss, .has_biases = true},
#if GGML_BACKEND_API_VERSION >= 3
    LayerForm{.name = "clamped", .activation = clamped},
#endif
    LayerForm{.name = "GEGLU", .activation = ggml_geglu_split},
    LayerForm{.name = "exact GEGLU", .activation = ggml_geglu_erf_split},
    LayerForm{.name = "REGLU", .activation = ggml_reglu_split},
    LayerForm{"squared ReLU", Gate::none, squared_relu},
    LayerForm{"ReLU", Gate::none, of_one<ggml_relu>},
    LayerForm{"SiLU", Gate::none, of_one<ggml_silu>},
    LayerForm{"GELU, with biases", Gate::none, of_one<ggml_gelu>, 3, true},
    LayerForm{"exact GELU", Gate::none, of_one<ggml_gelu_erf>},
    LayerForm{.name = "one slot", .slots = 1},
    LayerForm{.name = "one slot, weighed first", .slots = 1, .weighs_first = true},
    LayerForm{.name = "skipped slots", .has_biases = true, .skips_some = kSkips}};

constexpr std::array kUnfusedForms{
    LayerForm{.name = "weighed first", .weighs_first = true},
    LayerForm{.name = "quick GEGLU", .activation = ggml_geglu_quick_split},
    LayerForm{"squared SiLU", Gate::none, squared_silu},
    LayerForm{"swapped", Gate::merged, of_one<ggml_swiglu_swapped>},
    LayerForm{"swapped views", Gate::merged_with_views, halves_swapped},
    LayerForm{.name = "a scale for each expert", .extra = Extra::expert_scales},
    LayerForm{.name = "LoRA", .extra = Extra::lora},
    LayerForm{.name = "an inner output", .has_biases = true, .extra = Extra::output_of_slots},
    LayerForm{.name = "an inner reader", .skips_some = kSkips, .extra = Extra::reader_of_slots}};

class Graphs : public testing::TestWithParam<ggml_type> {
 protected:
  /// Both sides round their activations: to 8 bits, or to the type of the weights. In float32,
  /// ggml's GELU still reads a table of float16.
  static double tolerance() {
    if (ggml_is_quantized(GetParam())) return 3e-2;
    return GetParam() == GGML_TYPE_BF16 ? 8e-3 : 1e-3;
  }

  /// `taken` is what the log line must say.
  static void compare(const std::function<void(Model&, int tokens)>& build,
                      const std::string& taken) {
    for (const int tokens : {1, 70}) {
      const auto expected = outputs_of_ggml([&](Model& model) { build(model, tokens); });
      for (const bool packs : {true, false}) {
        SCOPED_TRACE(std::to_string(tokens) + (packs ? " tokens, packed" : " tokens, in place"));
        const Library library{{"HALMOE_GGML_PACK", packs ? "" : "0"}, {"HALMOE_GGML_DENSE", "1"}};
        Model model(library.device());
        build(model, tokens);
        ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS) << library.log;
        EXPECT_LT(relative_error(model.outputs(), expected), tolerance());
        EXPECT_TRUE(library.has_logged(taken)) << library.log;
        EXPECT_TRUE(library.has_logged(packs ? " 0.00 MiB in place" : " 0.00 MiB packed"))
            << library.log;
      }
    }
  }

  static void compare_layer(const LayerForm& form, const std::string& taken) {
    SCOPED_TRACE(form.name);
    compare([&](Model& model, int tokens) { add_layer(model, form, GetParam(), tokens); }, taken);
  }
};

TEST_P(Graphs, FusedLayers) {
  for (const LayerForm& form : kFusedForms)
    compare_layer(form, ": 1 fused expert layers, 0 other expert products");
}

TEST_P(Graphs, UnfusedLayers) {
  for (const LayerForm& form : kUnfusedForms) {
    const int products = (form.gate == Gate::apart ? 3 : 2) + (form.extra == Extra::lora ? 2 : 0);
    compare_layer(form, ": 0 fused expert layers, " + std::to_string(products) + " other expert");
  }
}

TEST_P(Graphs, ProductsAlone) {
  const auto build = [](Model& model, int tokens) {
    constexpr int kRaggedRows = 45;
    ggml_context* context = model.context();
    ggml_tensor* ids = model.ids(kExperts, 2, tokens);
    ggml_tensor* x = ggml_permute(context, model.floats(kModelWidth, tokens, 2), 0, 2, 1, 3);
    ggml_tensor* experts = model.matrices(GetParam(), kModelWidth, kRaggedRows, kExperts);
    model.add_output(ggml_mul_mat_id(context, experts, x, ids));
    model.add_output(ggml_mul_mat(context, model.matrices(GetParam(), kModelWidth, 128), x));
  };
  compare(build, ggml_is_quantized(GetParam()) ? " 1 other expert products, 1 dense"
                                               : " 1 other expert products, 0 dense");
}

INSTANTIATE_TEST_SUITE_P(Each, Graphs, testing::ValuesIn(kTypes),
                         [](const auto& test) { return ggml_type_name(test.param); });

TEST(Formats, NoneIsTakenThatIsNotCompared) {
  const Library library;
  const Model model;
  ggml_context* context = model.context();
  ggml_tensor* x = ggml_new_tensor_3d(context, GGML_TYPE_F32, 256, 1, 1);
  ggml_tensor* ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, 1);
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (ggml_blck_size(type) == 0) continue;  // A number that ggml no longer uses.
    ggml_tensor* w = ggml_new_tensor_3d(context, type, 256, 32, kExperts);
    EXPECT_EQ(ggml_backend_dev_supports_op(library.device(), ggml_mul_mat_id(context, w, x, ids)),
              std::ranges::count(kTypes, type) == 1)
        << ggml_type_name(type);
  }
}

TEST(Formats, OthersStayWithGgml) {
  const auto build = [](Model& model) { add_layer(model, {}, GGML_TYPE_TQ2_0, 5); };
  const Library library;
  Model model(library.device());
  build(model);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_EQ(model.outputs(), outputs_of_ggml(build));
  EXPECT_EQ(ggml_backend_sched_get_n_splits(model.scheduler()), 1);
}

}  // namespace
}  // namespace halmoe::ggml_test
