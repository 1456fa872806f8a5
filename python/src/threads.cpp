#include "python/src/threads.h"

#include <nanobind/stl/string_view.h>
#include <pthread.h>

#include <deque>
#include <fstream>
#include <optional>
#include <sstream>

#include "python/src/arrays/torch_library.h"
#include "python/src/operation.h"

namespace halmoe::python {
namespace {

/// Set once this thread has run an OpenMP team for halmoe.
thread_local int (*teams_pause)(int kind) = nullptr;

/// A forked child inherits OpenMP's record of this thread's team but not the team, and would wait
/// for it forever. So the team ends before a fork. Either process starts another when it needs one.
void end_team() {
  constexpr int kSoftPause = 1;
  if (teams_pause != nullptr) teams_pause(kSoftPause);
}

/// Whether this process is a fork that has run no new program. It may have forked before it
/// imported halmoe.
bool is_fork_of_parent() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  // The fields follow the program's name, which is in brackets and may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 0; field < kFieldsBeforeFlags; ++field) fields >> line;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

/// PyTorch's OpenMP team. Its workers spin between operations, and would starve a second pool.
struct TorchThreads {
  void (*parallel)(void (*run)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();
  int (*pause)(int kind);

  static std::optional<TorchThreads> find() {
    TorchThreads threads{};
    const bool is_whole = load_from_torch(threads.pause, "omp_pause_resource_all") &&
                          load_from_torch(threads.parallel, "GOMP_parallel") &&
                          load_from_torch(threads.thread_number, "omp_get_thread_num") &&
                          load_from_torch(threads.team_size, "omp_get_num_threads");
    return is_whole ? std::optional(threads) : std::nullopt;
  }

  void operator()(int tasks, const std::function<void(int)>& task) const {
    auto share = [&] {
      for (int i = thread_number(); i < tasks; i += team_size()) task(i);
    };
    teams_pause = pause;
    // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
    parallel([](void* data) { (*static_cast<decltype(share)*>(data))(); }, &share, 0, 0);
  }
};

/// Guarded by the GIL.
struct Settings {
  int threads = 0;  ///< 0 until `set_num_threads`.
  bool is_forked = is_fork_of_parent();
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

int torch_thread_count() {
  static const nb::handle name = PyUnicode_InternFromString("get_num_threads");
  return torch() == nullptr ? kMaxThreads : nb::cast<int>(torch()->module.attr(name)());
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
  settings();  // Now, so that a fork's handler has nothing to read.
  pthread_atfork(end_team, nullptr, [] { settings().is_forked = true; });
  define<&set_num_threads>(module, "set_num_threads");
  module.def("get_num_threads", [] { return thread_context().num_threads(); });
  module.def("isa", [] { return name_of(thread_context().isa()); });
  module.def("workspace_bytes", [] { return thread_context().workspace_bytes(); });
  module.def("release_workspace", [] { thread_context().release_workspace(); });
});

}  // namespace

Context& thread_context() {
  // Chosen once, so that packed weights suit every thread's Context.
  static const Isa isa = Context({.num_threads = 1}).isa();
  if (const int paused = calls_paused_by_handlers(); paused > 0) {
    // A signal handler is calling, and the call that it paused holds the usual Context.
    thread_local std::deque<Context> spares;
    while (std::ssize(spares) < paused)
      spares.emplace_back(ContextOptions{.num_threads = 1, .max_isa = isa});
    return spares[paused - 1];
  }
  thread_local std::optional<Context> context;
  thread_local const TorchThreads* borrowed = nullptr;
  // By thread, since one that is pinned to a core must not decide for the others.
  thread_local int by_default = 0;
  if (by_default == 0) by_default = Context().num_threads();
  const TorchThreads* host = torch_threads();
  const int threads =
      std::min(settings().threads > 0 ? settings().threads : by_default, torch_thread_count());
  if (!context || context->num_threads() != threads || borrowed != host) {
    context.emplace(ContextOptions{.num_threads = threads,
                                   .parallel_for = host != nullptr ? ParallelFor(*host) : nullptr,
                                   .max_isa = isa});
    borrowed = host;
  }
  return *context;
}

}  // namespace halmoe::python
