// What every Google Benchmark here shares.
#pragma once

#include <benchmark/benchmark.h>

#include "bench/native/workload.h"

namespace halmoe::bench {

/// Follows HALMOE_NUM_THREADS and HALMOE_ISA.
Context& shared_context();

/// Sets the counters from the work of all iterations together. "roofline" is a share, up to 1.
void report(benchmark::State& state, const Work& total);

/// Runs and reports a call whose work is the same each time.
void measure(benchmark::State& state, const Work& each, const auto& run) {
  run();
  for ([[maybe_unused]] auto _ : state) run();
  const auto iterations = static_cast<double>(state.iterations());
  report(state, {each.flops * iterations, each.bytes * iterations});
}

inline void in_wall_milliseconds(benchmark::internal::Benchmark* registered) {
  registered->UseRealTime()->Unit(benchmark::kMillisecond);
}

}  // namespace halmoe::bench
