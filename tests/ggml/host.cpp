#include "tests/ggml/host.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

namespace halmoe::ggml_test {
namespace {

std::vector<float> normal_numbers(std::size_t count, std::size_t seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

bool has_codebook(ggml_type type) {
  const std::string_view name = ggml_type_name(type);
  return name.starts_with("iq") && !name.starts_with("iq4");
}

/// Random blocks whose values have this deviation. Quantising to a codebook would take minutes.
void draw_blocks(ggml_type type, std::vector<std::byte>& bytes, std::size_t seed, float deviation) {
  std::mt19937 random(seed);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  const auto set_scale = [&](std::byte* block, float scale) {
    const ggml_fp16_t half = ggml_fp32_to_fp16(scale);
    if (type != GGML_TYPE_IQ1_M) return static_cast<void>(std::memcpy(block, &half, sizeof half));
    for (int nibble = 0; nibble < 4; ++nibble) {
      std::byte& holder = block[49 + 2 * nibble];
      holder = (holder & std::byte{15}) | static_cast<std::byte>(half >> 4 * nibble << 4);
    }
  };
  std::vector<float> values(ggml_blck_size(type));
  for (std::size_t first = 0; first < bytes.size(); first += ggml_type_size(type)) {
    set_scale(&bytes[first], 1);
    ggml_get_type_traits(type)->to_float(&bytes[first], values.data(), std::ssize(values));
    const float squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0f);
    set_scale(&bytes[first], deviation / std::sqrt(squares / static_cast<float>(values.size())));
  }
}

/// Remembered, because ggml's quantisers take longer than all else in these tests.
const std::vector<std::byte>& random_weights(const ggml_tensor* w, std::size_t seed) {
  static std::map<std::tuple<ggml_type, int64_t, int64_t, std::size_t>, std::vector<std::byte>> all;
  std::vector<std::byte>& bytes = all[{w->type, w->ne[0], ggml_nrows(w), seed}];
  if (!bytes.empty()) return bytes;
  bytes.resize(ggml_nbytes(w));
  const float deviation = 1 / std::sqrt(w->ne[0]);
  if (has_codebook(w->type)) {
    draw_blocks(w->type, bytes, seed, deviation);
  } else {
    const auto values = normal_numbers(ggml_nelements(w), seed, deviation);
    ggml_quantize_chunk(w->type, values.data(), bytes.data(), 0, ggml_nrows(w), w->ne[0], nullptr);
  }
  return bytes;
}

ggml_backend_ptr backend_on(ggml_backend_dev_t device) {
  ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  void* set_threads = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device),
                                                        "ggml_backend_set_n_threads");
  reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(backend.get(), kThreads);
  return backend;
}

}  // namespace

Library::Library(std::initializer_list<Variable> variables) {
  const char* path = std::getenv("GGML_BACKEND_PATH");
  if (path == nullptr) throw std::runtime_error("GGML_BACKEND_PATH must name libggml-halmoe.so");
  ggml_log_set([](ggml_log_level, const char* text,
                  void* kept) { *static_cast<std::string*>(kept) += text; },
               &log);
  for (const auto& [name, value] : variables) setenv(name, value, 1);
  registry_ = ggml_backend_load(path);
  for (const auto& [name, value] : variables) unsetenv(name);
}

Library::~Library() {
  if (registry_ != nullptr) ggml_backend_unload(registry_);
  ggml_log_set(nullptr, nullptr);
}

ggml_backend_dev_t Library::device() const {
  return registry_ != nullptr ? ggml_backend_reg_dev_get(registry_, 0) : nullptr;
}

bool Library::has_logged(const std::string& text) const {
  return log.find(text) != std::string::npos;
}

Model::Model(ggml_backend_dev_t device, bool is_pipelined)
    : device_(device),
      nodes_(ggml_init(
          {.mem_size = 512 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true})),
      graph_(ggml_new_graph(context())) {
  std::vector<ggml_backend_t> backends;
  for (ggml_backend_dev_t each : {device, ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)}) {
    if (each != nullptr) backends.push_back(backends_.emplace_back(backend_on(each)).get());
  }
  scheduler_.reset(ggml_backend_sched_new(backends.data(), nullptr, std::ssize(backends),
                                          GGML_DEFAULT_GRAPH_SIZE, is_pipelined, true));
}

ggml_tensor* Model::leaf(ggml_type type, int ne0, int ne1, int ne2) {
  return ggml_format_name(ggml_new_tensor_3d(context(), type, ne0, ne1, ne2), "tensor%zu",
                          buffers_.size());
}

void Model::allocate(ggml_tensor* tensor, ggml_backend_buffer_type_t type,
                     ggml_backend_buffer_usage usage) {
  ggml_backend_buffer_t buffer =
      buffers_.emplace_back(ggml_backend_buft_alloc_buffer(type, ggml_nbytes(tensor))).get();
  EXPECT_EQ(ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer)),
            GGML_STATUS_SUCCESS);
  ggml_backend_buffer_set_usage(buffer, usage);
}

ggml_tensor* Model::matrices(ggml_type type, int depth, int rows, int experts) {
  ggml_tensor* w = leaf(type, depth, rows, experts);
  ggml_tensor* x = leaf(GGML_TYPE_F32, depth, 1, 512);
  const ggml_tensor* trial = experts == 1
                                 ? ggml_mul_mat(context(), w, x)
                                 : ggml_mul_mat_id(context(), w, x, leaf(GGML_TYPE_I32, 1, 512, 1));
  const bool is_taken = device_ != nullptr && ggml_backend_dev_supports_op(device_, trial);
  allocate(w, is_taken ? ggml_backend_dev_buffer_type(device_) : ggml_backend_cpu_buffer_type(),
           GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  ggml_backend_tensor_set(w, random_weights(w, buffers_.size()).data(), 0, ggml_nbytes(w));
  return w;
}

ggml_tensor* Model::floats(int ne0, int ne1, int ne2) {
  ggml_tensor* tensor = leaf(GGML_TYPE_F32, ne0, ne1, ne2);
  allocate(tensor, ggml_backend_cpu_buffer_type(), GGML_BACKEND_BUFFER_USAGE_ANY);
  const auto values = normal_numbers(ggml_nelements(tensor), buffers_.size(), 1);
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
  return tensor;
}

ggml_tensor* Model::ids(int experts, int slots, int tokens, bool skips_some) {
  ggml_tensor* ranking = leaf(GGML_TYPE_I32, experts, tokens, 1);
  allocate(ranking, ggml_backend_cpu_buffer_type(), GGML_BACKEND_BUFFER_USAGE_ANY);
  std::mt19937 random(buffers_.size());
  std::vector<int32_t> order(experts);
  for (int token = 0; token < tokens; ++token) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    if (skips_some && token % 2 == 0) order[token % slots] = -1;
    ggml_backend_tensor_set(ranking, order.data(), token * ranking->nb[1], ranking->nb[1]);
  }
  return ggml_view_2d(context(), ranking, slots, tokens, ranking->nb[1], 0);
}

void Model::add_output(ggml_tensor* node) {
  ggml_set_output(node);
  ggml_build_forward_expand(graph_, node);
  outputs_.push_back(node);
}

ggml_status Model::compute() {
  return ggml_backend_sched_graph_compute(scheduler(), graph_);
}

std::vector<float> Model::outputs() const {
  std::vector<float> values;
  for (const ggml_tensor* node : outputs_) {
    const std::size_t first = values.size();
    values.resize(first + ggml_nelements(node));
    ggml_backend_tensor_get(node, values.data() + first, 0, ggml_nbytes(node));
  }
  return values;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(difference / norm);
}

std::vector<float> outputs_of_ggml(const std::function<void(Model&)>& build) {
  Model model;
  build(model);
  EXPECT_EQ(model.compute(), GGML_STATUS_SUCCESS);
  return model.outputs();
}

}  // namespace halmoe::ggml_test
