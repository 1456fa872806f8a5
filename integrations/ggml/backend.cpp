#include "integrations/ggml/backend.h"

#include <algorithm>
#include <optional>
#include <string>

#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/faults.h"
#include "integrations/ggml/fused_layer.h"
#include "integrations/ggml/openmp.h"
#include "integrations/ggml/policy.h"
#include "integrations/ggml/products.h"
#include "integrations/ggml/summary.h"
#include "integrations/ggml/tile_config.h"

namespace halmoe::ggml {
namespace {

const ggml_tensor* source_that(bool (*has_property)(const ggml_tensor*), const ggml_tensor* node) {
  const auto* found = std::ranges::find_if(node->src, [&](const ggml_tensor* source) {
    return source != nullptr && has_property(source);
  });
  return found != std::end(node->src) ? *found : nullptr;
}

class Backend {
 public:
  static Backend& of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

  void set_threads(int threads) { threads_ = std::clamp(threads, 1, kMaxThreads); }

  /// The scheduler shows each split before it allocates any, and llama.cpp has it do so at once.
#if GGML_BACKEND_API_VERSION >= 3
  void prepare(const ggml_cgraph* graph, const ggml_backend_graph_optimize_params* allocation) {
    for (const Step& step : plan(graph)) {
      if (!step.layer) continue;
      for (const ggml_tensor* input : inputs_of(*step.layer)) {
        allocation->add_alloc_dep(allocation->user_data, const_cast<ggml_tensor*>(input),
                                  graph->nodes[step.end - 1]);
      }
    }
  }
#else
  void prepare(const ggml_cgraph* graph) { plan(graph); }
#endif

  ggml_status compute(const ggml_cgraph* graph) noexcept {
    std::vector<Step> steps;
    ggml_status status = guarded("planning a graph", [&] {
      steps = plan(graph);
      summary_.log_once(context());
    });
    for (const Step& step : steps) {
      if (status != GGML_STATUS_SUCCESS) break;
      status = guarded(graph->nodes[step.end - 1]->name, [&] { run(graph, step); });
    }
    return status;
  }

 private:
  std::vector<Step> plan(const ggml_cgraph* graph) {
    std::vector<Step> steps = steps_of(graph);
    for (const Step& step : steps) std::ranges::for_each(step.weights, pack);
    summary_.add(graph, steps);
    return steps;
  }

  /// llama.cpp goes back and forth between two thread counts, for prompts and for decoding.
  Context& context() {
    if (!context_ || context_->num_threads() != threads_)
      context_.emplace(
          ContextOptions{.num_threads = threads_, .parallel_for = on_openmp(threads_)});
    return *context_;
  }

  void run(const ggml_cgraph* graph, const Step& step) {
    if (step.kind == Step::Kind::others) return run_on_ggml(graph, step);
    const ggml_tensor* result = graph->nodes[step.end - 1];
    if (ggml_is_empty(result)) return;
    const KeptTileConfig tiles;
    if (step.layer) return run_layer(context(), *step.layer, workspace_);
    run_product(context(), result);
  }

  void run_on_ggml(const ggml_cgraph* graph, const Step& step) {
    ggml_cgraph part = *graph;
    part.nodes += step.begin;
    part.n_nodes = step.end - step.begin;
    part.uid = 0;
    for (const ggml_tensor* node : std::span(part.nodes, part.n_nodes)) {
      const ggml_tensor* packed = source_that(is_packed, node);
      if (packed == nullptr || ggml_op_is_empty(node->op)) continue;
      throw std::runtime_error(std::string(packed->name) + " is packed, and this " +
                               ggml_op_desc(node) + " cannot read it; set HALMOE_GGML_PACK=0");
    }

    if (!cpu_) cpu_.reset(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    if (!cpu_) throw std::runtime_error("ggml has no CPU back end");
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu_.get()));
    if (void* setter = ggml_backend_reg_get_proc_address(registry, kSetThreadsName))
      reinterpret_cast<ggml_backend_set_n_threads_t>(setter)(cpu_.get(), threads_);
    const ggml_status status = ggml_backend_graph_compute(cpu_.get(), &part);
    if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
  }

  int threads_ = GGML_DEFAULT_N_THREADS;
  std::optional<Context> context_;
  LayerWorkspace workspace_;
  ggml_backend_ptr cpu_;
  Summary summary_;
};

constexpr ggml_backend_i kBackend{
    .get_name = [](ggml_backend_t) { return "halmoe"; },
    .free =
        [](ggml_backend_t backend) {
          delete &Backend::of(backend);
          delete backend;
        },
    .graph_compute = [](ggml_backend_t backend,
                        ggml_cgraph* graph) { return Backend::of(backend).compute(graph); },
    .event_record = [](ggml_backend_t, ggml_backend_event_t) {},
    .event_wait = [](ggml_backend_t,
                     ggml_backend_event_t event) { ggml_backend_event_synchronize(event); },
    .graph_optimize =
        [](ggml_backend_t backend, ggml_cgraph* graph, auto... allocation) {
          guarded("planning a graph", [&] { Backend::of(backend).prepare(graph, allocation...); });
        }};

}  // namespace

ggml_backend_t make_backend(ggml_backend_dev_t device) {
  static ggml_guid guid{0x5e, 0x0b, 0x97, 0x41, 0xc3, 0x6a, 0x4d, 0x28,
                        0xb1, 0xf4, 0x7c, 0x19, 0xe2, 0x85, 0x3d, 0xa6};
  ggml_backend_t backend = nullptr;
  guarded("starting the back end", [&] {
    forget_offered_weights();
    auto state = std::make_unique<Backend>();
    backend = new ggml_backend{.guid = &guid, .iface = kBackend, .device = device};
    backend->context = state.release();
  });
  return backend;
}

void set_threads(ggml_backend_t backend, int threads) {
  Backend::of(backend).set_threads(threads);
}

bool supports(const ggml_tensor* node) {
  // Whatever reads packed weights can run nowhere else. Here it at least fails with a message.
  if (ggml_op_is_empty(node->op) || source_that(is_packable, node) != nullptr) return true;
  bool is_supported = false;
  guarded(node->name, [&] {
    const bool is_product = is_taken_product(node);
    if (is_product && is_on_offer(node->src[0])) note_offered_weight(node->src[0]);
    is_supported = is_product || continues_layer(node);
  });
  return is_supported;
}

}  // namespace halmoe::ggml
