#include "bench/ceilings.h"

#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/fma_ceiling.h"
#include "kernels/read_ceiling.h"
#include "runtime/src/cpu/matmul/panels.h"

namespace halmoe::bench {
namespace {

using namespace internal;

constexpr int kTries = 5;

double best_seconds(const auto& run) {
  double best = seconds_of(run);
  for (int i = 1; i < kTries; ++i) best = std::min(best, seconds_of(run));
  return best;
}

double flops_per_second(const Executor& executor) {
  constexpr int kSteps = 200'000;
  const layouts::Registers registers = cpu::registers_of(executor.isa());
  const int64_t width = int64_t{registers.sums()} * registers.lanes(DType::f32);
  const int64_t tasks = int64_t{100} * executor.threads();
  const double seconds = best_seconds([&] {
    executor.parallel(tasks, [&](int64_t, int) {
      std::vector<float> chains(2 * width);
      std::iota(chains.begin(), chains.end(), 0.1f);
      launch(executor.serial(), kernels::fma_ceiling(executor.isa()),
             Buffer(chains.data(), DType::f32, {{width}}), 0.731f, kSteps,
             Buffer(&chains[width], DType::f32, {{width}}));
    });
  });
  return static_cast<double>(2 * width * kSteps * tasks) / seconds;
}

double bytes_per_second(const Call& call) {
  constexpr int64_t kBytes = int64_t{1} << 30;
  constexpr int64_t kTaskBytes = int64_t{2} << 20;
  const Executor& executor = call.executor();
  const Memory memory = call.allocate(kBytes);
  std::memset(memory.data(), 1, kBytes);
  double best = 0;
  // Machines differ in how many streams keep the most reads in flight.
  for (const int64_t streams : {1, 2, 4, 8}) {
    const int64_t words = kTaskBytes / 4 / streams;
    const double seconds = best_seconds([&] {
      executor.parallel(kBytes / kTaskBytes, [&](int64_t task, int) {
        std::array<uint32_t, 32> folded{};
        launch(executor.serial(), kernels::read_ceiling(executor.isa()),
               Buffer(memory.data() + task * kTaskBytes, DType::u32, {{words}, {streams, words}}),
               Buffer(folded.data(), DType::u32, {{std::ssize(folded)}}));
      });
    });
    best = std::max(best, kBytes / seconds);
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings(Context& context) {
  const Call call(context, Checker("measure_ceilings"));
  return {flops_per_second(call.executor()), bytes_per_second(call)};
}

}  // namespace halmoe::bench
