#include "python/src/threads.h"

#include <nanobind/stl/string_view.h>
#include <pthread.h>

#include <optional>

#include "python/src/operation.h"
#include "python/src/torch_library.h"

namespace halmoe::python {
namespace {

/// PyTorch's OpenMP team. Its workers spin between operations, and would starve a second pool.
struct TorchThreads {
  int (*count)();
  void (*parallel)(void (*run)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();

  static std::optional<TorchThreads> find() {
    TorchThreads threads{};
    const bool is_whole = load_from_torch(threads.count, "_ZN2at15get_num_threadsEv") &&
                          load_from_torch(threads.parallel, "GOMP_parallel") &&
                          load_from_torch(threads.thread_number, "omp_get_thread_num") &&
                          load_from_torch(threads.team_size, "omp_get_num_threads");
    return is_whole ? std::optional(threads) : std::nullopt;
  }

  void operator()(int tasks, const std::function<void(int)>& task) const {
    auto share = [&] {
      for (int i = thread_number(); i < tasks; i += team_size()) task(i);
    };
    // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
    parallel([](void* data) { (*static_cast<decltype(share)*>(data))(); }, &share, 0, 0);
  }
};

/// Guarded by the GIL.
struct Settings {
  int threads = 0;  ///< 0 until first used.
  bool is_forked = false;
};

Settings& settings() {
  static Settings instance;
  return instance;
}

const TorchThreads* torch_threads() {
  // A forked child would hang in OpenMP's next parallel region.
  if (settings().is_forked || torch() == nullptr) return nullptr;
  static const std::optional<TorchThreads> found = TorchThreads::find();
  return found ? &*found : nullptr;
}

void set_num_threads(nb::handle count) {
  const Operation operation("set_num_threads");
  const std::int64_t threads = operation.integer("n", count);
  if (threads < 1 || threads > kMaxThreads) {
    operation.fail(
        ErrorKind::value, "n",
        "is " + std::to_string(threads) + ", but must be from 1 to " + std::to_string(kMaxThreads));
  }
  settings().threads = static_cast<int>(threads);
}

const Bindings kBindings([](nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { settings().is_forked = true; });
  define<&set_num_threads>(module, "set_num_threads");
  module.def("get_num_threads", [] { return thread_context().num_threads(); });
  module.def("isa", [] { return name_of(thread_context().isa()); });
  module.def("workspace_bytes", [] { return thread_context().workspace_bytes(); });
  module.def("release_workspace", [] { thread_context().release_workspace(); });
});

}  // namespace

Context& thread_context() {
  thread_local std::optional<Context> context;
  thread_local const TorchThreads* borrowed = nullptr;
  if (settings().threads == 0) settings().threads = Context().num_threads();
  const TorchThreads* host = torch_threads();
  const int threads = std::min(settings().threads, host != nullptr ? host->count() : kMaxThreads);
  if (!context || context->num_threads() != threads || borrowed != host) {
    // Chosen once, so that packed weights suit every thread's Context.
    static const Isa isa = Context({.num_threads = 1}).isa();
    context.emplace(ContextOptions{.num_threads = threads,
                                   .parallel_for = host != nullptr ? ParallelFor(*host) : nullptr,
                                   .max_isa = isa});
    borrowed = host;
  }
  return *context;
}

}  // namespace halmoe::python
