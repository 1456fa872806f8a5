// How the back end lives in its host: scheduling, memory, threads and faults.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>

#include "ggml-backend-impl.h"
#include "gguf.h"
#include "tests/ggml/plain_layer.h"

namespace halmoe::ggml_test {
namespace {

using Use = void (*)(Model&, ggml_tensor* w);

void slice(Model& model, ggml_tensor* w) {
  add_product(model,
              ggml_view_3d(model.context(), w, kModelWidth, 32, kExperts, w->nb[1], w->nb[2], 0));
}

void convert(Model& model, ggml_tensor* w) {
  model.add_output(ggml_cast(model.context(), w, GGML_TYPE_F32));
}

std::set<std::filesystem::path> threads_of_process() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return {begin(tasks), end(tasks)};
}

std::size_t locked_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmLck:") status >> kibibytes;
  }
  return kibibytes << 10;
}

TEST(Scheduling, ALayerIsOneSplitAndItsResidualIsNot) {
  Library library;
  Model model(library.device());
  ggml_tensor* out = add_plain_layer(model);
  ggml_tensor* residual = ggml_add(model.context(), out, model.floats(kModelWidth, kTokens));
  model.add_output(residual);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_EQ(ggml_backend_sched_get_n_splits(model.scheduler()), 3);
  EXPECT_EQ(residual->src[0], out) << "the scheduler copied the result";
  EXPECT_TRUE(library.has_logged(": 1 fused")) << library.log;

  library.log.clear();
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_EQ(library.log, "");
}

TEST(Scheduling, AFusedLayerWritesNoInnerNode) {
  const Library library;
  Model model(library.device());
  const ggml_tensor* slots = add_plain_layer(model)->src[1]->view_src;
  ASSERT_TRUE(ggml_backend_sched_alloc_graph(model.scheduler(), model.graph()));
  ggml_backend_buffer_clear(slots->buffer, 0);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  const std::span values(static_cast<const float*>(slots->data), ggml_nelements(slots));
  // The result, which is a third as large, may share its memory.
  EXPECT_GT(std::ranges::count(values, 0.0f), std::ssize(values) / 2);
  expect_result_of_plain_layer(model);
}

TEST(Scheduling, ACallbackSeesEveryNode) {
  const Library library;
  Model model(library.device());
  add_plain_layer(model);
  ggml_backend_sched_set_eval_callback(
      model.scheduler(), [](ggml_tensor*, bool, void*) { return true; }, nullptr);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  expect_result_of_plain_layer(model);
}

TEST(Scheduling, AResultMayLieOnItsInput) {
  const Library library;
  Model model(library.device());
  ggml_tensor* out = add_plain_layer(model);
  ASSERT_TRUE(ggml_backend_sched_alloc_graph(model.scheduler(), model.graph()));
  for (int index = 0; index < ggml_graph_n_nodes(model.graph()); ++index) {
    const ggml_tensor* node = ggml_graph_node(model.graph(), index);
    if (node->op == GGML_OP_RESHAPE) out->data = node->data;
  }
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS) << library.log;
  EXPECT_TRUE(library.has_logged(": 1 fused expert layers, 0 other")) << library.log;
  expect_result_of_plain_layer(model);
}

TEST(Scheduling, DenseProductsCanBeLeft) {
  const Library library{{"HALMOE_GGML_DENSE", "0"}, {"HALMOE_GGML_PACK", "1"}};
  Model model(library.device());
  EXPECT_TRUE(ggml_backend_buffer_is_host(model.matrices(kType, 256, 64)->buffer));
  EXPECT_FALSE(ggml_backend_buffer_is_host(model.matrices(kType, 256, 64, kExperts)->buffer));
}

TEST(Scheduling, DenseProductsAreTakenWhereWeightsArePacked) {
  for (const bool packs : {true, false}) {
    const Library library{{"HALMOE_GGML_PACK", packs ? "1" : "0"}};
    Model model(library.device());
    const ggml_tensor* product =
        ggml_mul_mat(model.context(), model.matrices(kType, 256, 64), model.floats(256, 1));
    EXPECT_EQ(ggml_backend_dev_supports_op(library.device(), product), packs);
  }
}

TEST(Memory, PackedWeightsAreHeldOnce) {
  const Library library;
  Model model(library.device());
  ggml_tensor* w = model.matrices(GGML_TYPE_F32, kModelWidth, 4096, kExperts);
  add_product(model, w);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(ggml_nbytes(w) / page);
  void* start = static_cast<std::byte*>(w->data) - reinterpret_cast<std::uintptr_t>(w->data) % page;
  ASSERT_EQ(mincore(start, pages.size() * page, pages.data()), 0);
  // Its two ends share their pages with others.
  EXPECT_LT(std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; }), 3);
}

TEST(Memory, WeightsCanBeReadAndWrittenInPartsUntilTheyAreUsed) {
  const auto build = [](Model& model) {
    ggml_tensor* w = model.matrices(kType, kModelWidth, 64, kExperts);
    std::vector<std::byte> expert(w->nb[2]);
    ggml_backend_tensor_get(w, expert.data(), 0, expert.size());
    ggml_backend_tensor_set(w, expert.data(), expert.size(), expert.size());
    add_product(model, w);
  };
  const Library library;
  Model model(library.device());
  build(model);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS) << library.log;
  EXPECT_TRUE(library.has_logged(" 0.00 MiB in place")) << library.log;
  EXPECT_LT(relative_error(model.outputs(), outputs_of_ggml(build)), 3e-2);
}

TEST(Memory, WeightsThatAreSlicedOrConvertedStayInPlace) {
  for (const Use use : {&slice, &convert}) {
    const auto build = [&](Model& model) {
      use(model, model.matrices(kType, kModelWidth, 64, kExperts));
    };
    const Library library;
    Model model(library.device());
    build(model);
    ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS) << library.log;
    EXPECT_LT(relative_error(model.outputs(), outputs_of_ggml(build)), 3e-2);
  }
}

TEST(Memory, WeightsInPlaceMayBeMapped) {
  for (const bool packs : {true, false}) {
    const Library library{{"HALMOE_GGML_PACK", packs ? "1" : "0"}};
    ggml_backend_dev_props properties{};
    ggml_backend_dev_get_props(library.device(), &properties);
    EXPECT_EQ(properties.caps.buffer_from_host_ptr, !packs);
    alignas(64) std::array<std::byte, 64> file{};
    const ggml_backend_buffer_ptr mapped(
        ggml_backend_dev_buffer_from_host_ptr(library.device(), file.data(), file.size(), 0));
    EXPECT_EQ(ggml_backend_buffer_get_base(mapped.get()), file.data());
  }
}

TEST(Memory, AModelThatDoesNotFitIsMapped) {
  const std::int64_t ram = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  {
    const Library library;
    // llama.cpp may offer each weight twice, once to fit the model to its devices.
    for (int again = 0; again < 200; ++again)
      ASSERT_FALSE(maps_on_offer(library.device(), "small", std::max(ram >> 7, 2L << 20)));
    EXPECT_TRUE(maps_on_offer(library.device(), "large", ram));
    EXPECT_TRUE(library.has_logged("the weights stay in place")) << library.log;

    const Model loaded(library.device());
    EXPECT_FALSE(maps_on_offer(library.device(), "of the next model", 2 << 20));
  }
  const Library library{{"HALMOE_GGML_PACK", "1"}};
  EXPECT_FALSE(maps_on_offer(library.device(), "large", ram));
}

TEST(Memory, PackedWeightsAreLockedIfTheHostLocksItsOwn) {
  for (const bool locks : {false, true}) {
    const std::vector<std::byte> embedding(1 << 20);
    if (locks && mlock(embedding.data(), embedding.size()) != 0)
      GTEST_SKIP() << "this machine forbids locking memory";
    const std::size_t before = locked_bytes();
    {
      const Library library;
      Model model(library.device());
      ggml_tensor* w = model.matrices(GGML_TYPE_F32, kModelWidth, 256, kExperts);
      add_product(model, w);
      ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
      EXPECT_NEAR(locked_bytes() - before, locks ? ggml_nbytes(w) : 0, ggml_nbytes(w) / 8.0);
    }
    EXPECT_EQ(locked_bytes(), before);
    munlockall();
  }
}

TEST(Threads, AreThoseOfGgml) {
  const Library library;
  Model model(library.device());
  add_plain_layer(model);
  outputs_of_ggml(add_plain_layer);
  const auto before = threads_of_process();
  EXPECT_GE(before.size(), kThreads);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  EXPECT_TRUE(std::ranges::includes(before, threads_of_process()));
}

#ifdef __x86_64__
TEST(Threads, KeepTheTilesThatGgmlConfigured) {
  const Library library;
  Model model(library.device());
  add_plain_layer(model);
  add_product(model, model.matrices(GGML_TYPE_BF16, kModelWidth, 4096, kExperts), 512);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  if (!library.has_logged(" on amx:")) GTEST_SKIP() << "this CPU has no AMX";

  std::array<std::uint8_t, 64> config{1};
  config[16] = 64;  // The bytes in a row of the first tile,
  config[48] = 8;   // and its rows.
#pragma omp parallel num_threads(kThreads)
  asm volatile("ldtilecfg %0" : : "m"(config));
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
#pragma omp parallel num_threads(kThreads)
  {
    std::array<std::uint8_t, 64> after{};
    asm volatile("sttilecfg %0" : "=m"(after));
    EXPECT_EQ(after, config);
  }
}
#endif

TEST(Faults, ABadIdLeavesTheOutputUntouched) {
  const Library library;
  Model model(library.device());
  ggml_tensor* product = add_product(model, model.matrices(kType, kModelWidth, 64, kExperts));
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  const auto before = model.outputs();
  ggml_backend_tensor_set(product->src[2], &kExperts, 0, sizeof kExperts);
  EXPECT_EQ(model.compute(), GGML_STATUS_FAILED);
  EXPECT_TRUE(library.has_logged("expert_ids")) << library.log;
  EXPECT_EQ(model.outputs(), before);
}

TEST(Faults, PackedWeightsServeWholeProductsAlone) {
  const Use overwrite = [](Model& model, ggml_tensor* w) {
    ASSERT_TRUE(ggml_backend_sched_alloc_graph(model.scheduler(), model.graph()));
    const std::vector<std::byte> zeros(w->nb[1]);
    ggml_backend_tensor_set(w, zeros.data(), 0, zeros.size());
  };
  for (const Use misuse : {&slice, &convert, overwrite}) {
    for (const bool packs : {true, false}) {
      const Library library{{"HALMOE_GGML_PACK", packs ? "1" : "0"}};
      Model model(library.device());
      ggml_tensor* w = model.matrices(kType, kModelWidth, 64, kExperts);
      add_product(model, w);
      misuse(model, w);
      EXPECT_EQ(model.compute(), packs ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS);
      EXPECT_EQ(library.has_logged("tensor0 is packed"), packs) << library.log;
    }
  }
}

TEST(Faults, SavingAPackedWeightEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Library library;
  Model model(library.device());
  ggml_tensor* w = model.matrices(kType, kModelWidth, 64, kExperts);
  add_product(model, w);
  ASSERT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  const gguf_context_ptr file(gguf_init_empty());
  gguf_add_tensor(file.get(), w);  // It keeps a copy of the struct, as when llama.cpp saves.
  const std::string path = testing::TempDir() + "halmoe_packed.gguf";
  EXPECT_DEATH(gguf_write_to_file(file.get(), path.c_str(), false), "tensor0 is packed");
  std::filesystem::remove(path);
}

TEST(Faults, ABadVariableRefusesTheLoad) {
  for (const char* name : {"HALMOE_GGML_PACK", "HALMOE_GGML_DENSE", "HALMOE_ISA"}) {
    const Library library{{name, "yes"}};
    EXPECT_EQ(library.device(), nullptr);
    EXPECT_TRUE(library.has_logged(std::string(name) + " is 'yes'")) << library.log;
  }
}

}  // namespace
}  // namespace halmoe::ggml_test
