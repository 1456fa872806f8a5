#include <string>

#include "bench/native/harness.h"

namespace halmoe::bench {
namespace {

const Ceilings& ceilings() {
  static const Ceilings measured = measure_ceilings(shared_context());
  return measured;
}

}  // namespace

Context& shared_context() {
  static Context context;
  return context;
}

void report(benchmark::State& state, const Work& total) {
  using benchmark::Counter;
  state.counters["FLOP"] = Counter(total.flops, Counter::kIsRate);
  state.counters["bytes"] = Counter(total.bytes, Counter::kIsRate);
  // Roofline seconds for each second taken.
  state.counters["roofline"] = Counter(ceilings().seconds_for(total), Counter::kIsRate);
}

}  // namespace halmoe::bench

int main(int argc, char** argv) {
  using namespace halmoe::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::AddCustomContext("isa", std::string(name_of(shared_context().isa())));
  benchmark::AddCustomContext("threads", std::to_string(shared_context().num_threads()));
  benchmark::AddCustomContext("ceiling_gflops", std::to_string(ceilings().flops_per_second / 1e9));
  benchmark::AddCustomContext("ceiling_read_gbps",
                              std::to_string(ceilings().bytes_per_second / 1e9));
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
