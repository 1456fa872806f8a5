// What the back end leaves to a GPU, and how it holds its weights beside one.

#include <gtest/gtest.h>

#include "ggml-backend-impl.h"
#include "integrations/ggml/host_options.h"
#include "tests/ggml/plain_layer.h"

namespace halmoe::ggml_test {
namespace {

/// A device that says what a GPU says: it wants the products of 32 tokens or more.
class FakeGpu {
 public:
  explicit FakeGpu(bool is_integrated = false) {
    if (is_integrated)
      device_.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_IGPU; };
    ggml_backend_register(&registry_);
  }
  FakeGpu(const FakeGpu&) = delete;
  FakeGpu& operator=(const FakeGpu&) = delete;
  ~FakeGpu() { ggml_backend_unload(&registry_); }

 private:
  ggml_backend_reg registry_{
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {.get_name = [](ggml_backend_reg_t) { return "fake"; },
                .get_device_count = [](ggml_backend_reg_t) { return std::size_t{1}; },
                .get_device =
                    [](ggml_backend_reg_t registry, std::size_t) {
                      return static_cast<ggml_backend_dev_t>(registry->context);
                    }},
      .context = &device_};
  ggml_backend_device device_{
      .iface = {.get_name = [](ggml_backend_dev_t) { return "fake"; },
                .get_description = [](ggml_backend_dev_t) { return "a GPU"; },
                .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
                .supports_op = [](ggml_backend_dev_t, const ggml_tensor*) { return true; },
                .offload_op = [](ggml_backend_dev_t,
                                 const ggml_tensor* node) { return node->ne[2] >= 32; }},
      .reg = &registry_};
};

TEST(BesideAGpu, WeightsStayInPlaceAndPromptsAreLeftToIt) {
  const Library library;
  const FakeGpu gpu;
  Model model(library.device());
  ggml_tensor* w = model.matrices(kType, kModelWidth, 64, kExperts);
  EXPECT_TRUE(ggml_backend_buffer_is_host(w->buffer));
  EXPECT_TRUE(ggml_backend_dev_supports_op(library.device(), add_product(model, w, 31)));
  EXPECT_FALSE(ggml_backend_dev_supports_op(library.device(), add_product(model, w, 32)));
}

TEST(BesideAGpu, PackingCanBeAskedFor) {
  const Library library{{"HALMOE_GGML_PACK", "1"}};
  const FakeGpu gpu;
  Model model(library.device());
  add_plain_layer(model);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_TRUE(library.has_logged(" 0.00 MiB in place")) << library.log;
  expect_result_of_plain_layer(model);
}

TEST(BesideAGpu, MappedWeightsArePacked) {
  const Library library{{"LLAMA_ARG_LOAD_MODE", "mmap"}};
  const FakeGpu gpu;
  Model model(library.device());
  add_plain_layer(model);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_TRUE(library.has_logged(": 1 fused")) << library.log;
  EXPECT_TRUE(library.has_logged(" 0.00 MiB in place")) << library.log;
  expect_result_of_plain_layer(model);
}

TEST(BesideAGpu, MappedWeightsThatDoNotFitAreLeftToIt) {
  const Library library{{"LLAMA_ARG_LOAD_MODE", "mmap"}};
  const FakeGpu gpu;
  Model model(library.device());
  ASSERT_TRUE(maps_on_offer(library.device(), "vast", std::int64_t{1} << 50));
  ggml_tensor* w = model.matrices(kType, kModelWidth, 64, kExperts);
  EXPECT_TRUE(ggml_backend_dev_supports_op(library.device(), add_product(model, w, 31)));
  EXPECT_FALSE(ggml_backend_dev_supports_op(library.device(), add_product(model, w, 32)));
}

TEST(BesideAGpu, ThatCachesExpertsWeightsStayInPlace) {
  const Library library{{"LLAMA_ARG_LOAD_MODE", "mmap"}, {"LLAMA_ARG_MOE_CACHE_MIB", "4096"}};
  const FakeGpu gpu;
  Model model(library.device());
  EXPECT_TRUE(
      ggml_backend_buffer_is_host(model.matrices(kType, kModelWidth, 64, kExperts)->buffer));
}

TEST(BesideAGpu, TheOptionsSayWhetherWeightsAreMapped) {
  using Words = std::vector<std::string>;
  for (const Words& words : {Words{"bin/llama-server"},
                             {"llama-cli", "-lm", "none", "--load_mode", "mmap+mlock"},
                             {"llama-cli", "--no-mmap", "--mmap", "-m", "a.gguf"},
                             {"llama-cli", "-dio", "-ndio"},
                             {"llama-bench", "-mmp", "1", "-dio", "0"}}) {
    EXPECT_TRUE(ggml::maps_weights(words)) << testing::PrintToString(words);
  }
  for (const Words& words : {Words{"llama.cpp/python3"},
                             {"llama-server", "-lm", "none"},
                             {"llama-server", "--load-mode", "mlock"},
                             {"llama-server", "--no-mmap"},
                             {"llama-server", "--direct-io"},
                             {"llama-bench", "-mmp", "0"},
                             {"llama-bench", "-lm", "mmap,none"}}) {
    EXPECT_FALSE(ggml::maps_weights(words)) << testing::PrintToString(words);
  }
  EXPECT_TRUE(ggml::caches_experts(Words{"llama-server", "--moe-cache-mib", "1"}));
  EXPECT_FALSE(ggml::caches_experts(Words{"llama-server", "--moe-cache-mib", "0"}));
}

TEST(BesideAGpu, ThatTakesNoPromptsWeightsArePacked) {
  for (const bool is_integrated : {true, false}) {
    const Library library{{"LLAMA_ARG_DEVICE", is_integrated ? "" : "none"}};
    const FakeGpu gpu(is_integrated);
    Model model(library.device());
    add_plain_layer(model);
    ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
    EXPECT_TRUE(library.has_logged(": 1 fused")) << library.log;
    EXPECT_TRUE(library.has_logged(" 0.00 MiB in place")) << library.log;
  }
}

TEST(BesideAGpu, TheOptionsSayWhetherItTakesPrompts) {
  using Words = std::vector<std::string>;
  for (const Words& words : {Words{"-dev", "none"},
                             {"--device", "CUDA0", "--device", "none"},
                             {"--no-op-offload"},
                             {"--no_op_offload", "-m", "a.gguf"},
                             {"-nopo", "1"}}) {
    EXPECT_FALSE(ggml::offloads_products(words)) << testing::PrintToString(words);
  }
  for (const Words& words : {Words{"-p", "none"},
                             {"--device"},
                             {"--device", "CUDA0"},
                             {"--no-op-offload", "--op-offload"},
                             {"--no-op-offload", "0"},
                             {"-nopo", "1,0"}}) {
    EXPECT_TRUE(ggml::offloads_products(words)) << testing::PrintToString(words);
  }
  EXPECT_TRUE(ggml::command_line().front().ends_with("_tests"));
}

TEST(BesideAGpu, ItLetsLlamaCppPipeline) {
  const Library library;
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(library.device(), &properties);
  EXPECT_TRUE(properties.caps.async && properties.caps.events);
  Model model(library.device(), /*is_pipelined=*/true);
  add_plain_layer(model);
  for (int copy = 0; copy < 3; ++copy) ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_GT(ggml_backend_sched_get_n_copies(model.scheduler()), 1);
  expect_result_of_plain_layer(model);
}

}  // namespace
}  // namespace halmoe::ggml_test
