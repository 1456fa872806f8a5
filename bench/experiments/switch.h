// Stands between the library and a kernel, to run another build of it, to time it, or to note its
// sizes. The linker's --wrap sends every launch here, so the library itself is unchanged.
#pragma once

#include <HalideRuntime.h>

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <string>

namespace halmoe::bench {

/// Read and set from experiments/switch.py, between calls.
struct Switch {
  void* replacement = nullptr;
  bool is_recording = false;
  /// Spent inside the kernel, summed over the threads that launch it.
  std::atomic<std::int64_t> nanoseconds{0};
};

/// As text: the threads that it may use, then each scalar's value and each buffer's extents.
class Launch {
 public:
  explicit Launch(const void* executor);
  void add(const halide_buffer_t* buffer);
  void add(double scalar);
  /// These say what to prefetch. They differ in every launch, and bound no loop.
  void add(std::same_as<std::int64_t> auto /*hint*/) { add(0.0); }
  void record() const;

 private:
  std::string text_;
  std::int64_t elements_ = 0;
};

template <Switch& state, auto original, class... Arguments>
int switched(const void* executor, Arguments... arguments) {
  if (state.is_recording) {
    Launch launch(executor);
    (launch.add(arguments), ...);
    launch.record();
  }
  const auto kernel =
      state.replacement ? reinterpret_cast<decltype(original)>(state.replacement) : original;
  const auto start = std::chrono::steady_clock::now();
  const int status = kernel(executor, arguments...);
  state.nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return status;
}

}  // namespace halmoe::bench

// An indirect function is the one way to give a template's instance a C name.
#define HALMOE_SWITCH(kernel)                                           \
  extern "C" {                                                          \
  halmoe::bench::Switch kernel##_switch;                                \
  decltype(kernel) __real_##kernel;                                     \
  static decltype(&(kernel)) kernel##_resolve() {                       \
    return &halmoe::bench::switched<kernel##_switch, &__real_##kernel>; \
  }                                                                     \
  [[gnu::ifunc(#kernel "_resolve")]] decltype(kernel) __wrap_##kernel;  \
  }
