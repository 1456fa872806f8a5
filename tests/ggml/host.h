// A stand-in for llama.cpp: it loads the back end, places weights, and runs a graph.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ggml-cpp.h"

namespace halmoe::ggml_test {

inline constexpr int kThreads = 3;

struct Variable {
  const char* name;
  const char* value;
};

/// Loads GGML_BACKEND_PATH under these variables, and keeps ggml's log while it lives.
class Library {
 public:
  explicit Library(std::initializer_list<Variable> variables = {});
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  /// Null if the library did not load.
  [[nodiscard]] ggml_backend_dev_t device() const;
  [[nodiscard]] bool has_logged(const std::string& text) const;

  std::string log;

 private:
  ggml_backend_reg_t registry_;
};

/// One graph, with tensors whose values depend only on their shapes, types and order.
class Model {
 public:
  /// Without a device, it runs on ggml's CPU back end alone.
  explicit Model(ggml_backend_dev_t device = nullptr, bool is_pipelined = false);

  /// [experts, rows, depth], scaled to keep products near 1. It lies in the device's buffer if that
  /// accepts a trial product, as in llama.cpp.
  ggml_tensor* matrices(ggml_type type, int depth, int rows, int experts = 1);
  /// Normal numbers, on the CPU.
  ggml_tensor* floats(int ne0, int ne1, int ne2 = 1);
  /// [tokens, slots], as a strided view, which is what llama.cpp's router gives.
  ggml_tensor* ids(int experts, int slots, int tokens, bool skips_some = false);

  void add_output(ggml_tensor* node);
  ggml_status compute();
  /// All outputs, one after another.
  [[nodiscard]] std::vector<float> outputs() const;

  [[nodiscard]] ggml_context* context() const { return nodes_.get(); }
  [[nodiscard]] ggml_cgraph* graph() const { return graph_; }
  [[nodiscard]] ggml_backend_sched_t scheduler() const { return scheduler_.get(); }
  [[nodiscard]] ggml_backend_t first_backend() const { return backends_.front().get(); }

 private:
  ggml_tensor* leaf(ggml_type type, int ne0, int ne1, int ne2);
  void allocate(ggml_tensor* tensor, ggml_backend_buffer_type_t type,
                ggml_backend_buffer_usage usage);

  ggml_backend_dev_t device_;
  ggml_context_ptr nodes_;
  ggml_cgraph* graph_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<ggml_backend_ptr> backends_;
  ggml_backend_sched_ptr scheduler_;
  std::vector<ggml_tensor*> outputs_;
};

/// The norm of the difference, over that of `expected`.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);

/// What ggml's CPU back end gives for the graph that `build` makes.
std::vector<float> outputs_of_ggml(const std::function<void(Model&)>& build);

}  // namespace halmoe::ggml_test
