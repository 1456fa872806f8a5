// Prints the ceilings as JSON, for bench/compare.py.

#include <sched.h>

#include <cstdio>
#include <thread>
#include <vector>

#include "bench/native/ceilings.h"

namespace {

std::vector<int> allowed_cpus() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

/// Linux can leave two new threads on one core for a second, which would halve a ceiling and
/// flatter every share of it.
void run_pinned(int tasks, const std::function<void(int)>& task) {
  const std::vector<int> cpus = allowed_cpus();
  std::vector<std::jthread> threads;
  threads.reserve(tasks);
  for (int i = 0; i < tasks; ++i) {
    threads.emplace_back([&, i] {
      cpu_set_t one{};
      CPU_SET(cpus[i], &one);
      sched_setaffinity(0, sizeof one, &one);
      task(i);
    });
  }
}

}  // namespace

int main() {
  const int threads = halmoe::Context().num_threads();
  // With CPUs to spare, the system knows better which are free.
  const bool takes_all = threads == std::ssize(allowed_cpus());
  halmoe::Context context(
      {.num_threads = threads, .parallel_for = takes_all ? run_pinned : halmoe::ParallelFor()});
  const halmoe::bench::Ceilings ceilings = halmoe::bench::measure_ceilings(context);
  std::printf(
      "{\"flops_per_second\": %.0f, \"bfloat16_flops_per_second\": %.0f, \"bytes_per_second\": "
      "%.0f}\n",
      ceilings.flops_per_second, ceilings.bfloat16_flops_per_second, ceilings.bytes_per_second);
}
