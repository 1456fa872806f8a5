#include "bench/native/ceilings.h"

#include <array>
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "kernels/amx_ceiling.h"
#include "kernels/dot_ceiling.h"
#include "kernels/fma_ceiling.h"
#include "kernels/read_ceiling.h"
#include "layouts/pair_panels.h"
#include "layouts/tile_budget.h"
#include "runtime/src/core/call.h"
#include "tests/reference/array.h"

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
  const layouts::Registers registers = layouts::registers_of(executor.features());
  const int64_t width = int64_t{registers.sums()} * registers.lanes(DType::f32);
  const int64_t tasks = int64_t{100} * executor.threads();
  const double seconds = best_seconds([&] {
    executor.parallel(tasks, [&](int64_t, int) {
      std::vector<float> chains(2 * width);
      std::iota(chains.begin(), chains.end(), 0.1f);
      launch(executor.serial(), kernels::fma_ceiling(executor.features()),
             Buffer(chains.data(), DType::f32, {{width}}), 0.731f, kSteps,
             Buffer(&chains[width], DType::f32, {{width}}));
    });
  });
  return static_cast<double>(2 * width * kSteps * tasks) / seconds;
}

/// The factors are random, because AMX runs twice as fast on zeros.
double unit_flops_per_second(const Executor& executor, auto kernel, int64_t rows, int64_t columns,
                             int64_t step) {
  constexpr int kSteps = 20'000;
  constexpr int64_t kWidth = layouts::kPairPanelWidth;
  reference::Random random(0);
  const auto x = reference::Array::random(random, DType::bf16, {rows, step});
  const auto weights = reference::Array::random(random, DType::bf16, {columns, step});
  const int64_t tasks = int64_t{50} * executor.threads();
  const double seconds = best_seconds([&] {
    executor.parallel(tasks, [&](int64_t, int) {
      std::vector<float> sums(rows * columns);
      const Buffer out(sums.data(), DType::f32, {{columns}, {rows, columns}, {1}});
      launch(executor.serial(), kernel, Buffer(x.data(), DType::u16, {{step}, {rows, step}}),
             Buffer(weights.data(), DType::u16,
                    {{2}, {kWidth, 2}, {step / 2, 2 * kWidth}, {columns / kWidth, step * kWidth}}),
             Buffer(out), kSteps, Buffer(out));
    });
  });
  return static_cast<double>(2 * rows * columns * step * kSteps * tasks) / seconds;
}

std::optional<double> bfloat16_flops_per_second(const Executor& executor) {
  using namespace layouts;
  const Features features = executor.features();
  if (has(features, Features::amx)) {
    return unit_flops_per_second(executor, kernels::amx_ceiling(features), 2 * kAmxTileSide,
                                 kPairPanelWidth, kAmxTileDepth);
  }
  if (!has(features, Features::avx512_bf16)) return std::nullopt;
  return unit_flops_per_second(executor, kernels::dot_ceiling(features),
                               kAvx512Registers.tile_rows(),
                               kAvx512Registers.tile_width(DType::f32), 2);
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
        launch(executor.serial(), kernels::read_ceiling(executor.features()),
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
  const double in_float32 = flops_per_second(call.executor());
  return {in_float32, bfloat16_flops_per_second(call.executor()).value_or(in_float32),
          bytes_per_second(call)};
}

}  // namespace halmoe::bench
