// The CPUs that a call's threads may run on.
#pragma once

#include <sched.h>

#include <array>

namespace halmoe::internal::platform {

class Affinity {
 public:
  /// This thread's. OpenMP pins each of its threads to one place under OMP_PROC_BIND, from the
  /// moment that it is loaded, so there all of its places count.
  static Affinity of_this_thread();

  [[nodiscard]] int count() const { return CPU_COUNT_S(sizeof(cpus_), cpus_.data()); }

  /// For a new thread, which would otherwise share the one place of the thread that started it.
  void spread_this_thread() const;

 private:
  std::array<cpu_set_t, 8> cpus_{};
  bool has_places_ = false;
};

}  // namespace halmoe::internal::platform
