// A layer from logits to output on the linkable kernels alone, checked against plain loops.

#include <HalideBuffer.h>
#include <halmoe/kernels/halmoe_moe_f32.h>
#include <halmoe/kernels/halmoe_route_f32.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

namespace {

using Halide::Runtime::Buffer;

constexpr int kTokens = 20;
constexpr int kWidth = 96;
constexpr int kHidden = 40;
constexpr int kExperts = 8;
constexpr int kTopK = 2;

Buffer<float> random_buffer(const std::vector<int>& extents) {
  static std::mt19937 random;
  Buffer<float> buffer(extents);
  buffer.for_each_value([](float& value) { value = std::normal_distribution(0.0f, 0.3f)(random); });
  return buffer;
}

/// What one expert adds to one token, in float64.
void add_expert(const Buffer<float>& x, const Buffer<float>& gate_up, const Buffer<float>& down,
                double weight, Buffer<double> out) {
  for (int unit = 0; unit < kHidden; ++unit) {
    double gate = 0;
    double up = 0;
    for (int i = 0; i < kWidth; ++i) {
      gate += double{gate_up(i, unit)} * x(i);
      up += double{gate_up(i, kHidden + unit)} * x(i);
    }
    const double hidden = gate / (1 + std::exp(-gate)) * up;
    for (int i = 0; i < kWidth; ++i) out(i) += weight * down(unit, i) * hidden;
  }
}

}  // namespace

int main() {
  // Halide lists the innermost extent first, so these weights lie as in a checkpoint.
  Buffer<float> gate_up = random_buffer({kWidth, 2 * kHidden, kExperts});
  Buffer<float> down = random_buffer({kHidden, kWidth, kExperts});
  Buffer<float> x = random_buffer({kWidth, kTokens});
  Buffer<float> logits = random_buffer({kExperts, kTokens});
  Buffer<float> bias(kExperts);
  bias.fill(0);

  Buffer<int> ids(kTopK, kTokens);
  Buffer<float> weights(kTopK, kTokens);
  Buffer<float> out(kWidth, kTokens);
  if (halmoe_route_f32(logits, bias, kTopK, /*scoring=*/0, /*renormalize=*/1, /*scale=*/1,
                       /*groups=*/1, /*top_groups=*/1, /*group_ranking=*/0, ids, weights) != 0 ||
      halmoe_moe_f32(x, ids, weights, gate_up, down, /*activation=*/0, out) != 0) {
    return 1;
  }

  Buffer<double> expected(kWidth, kTokens);
  expected.fill(0);
  for (int token = 0; token < kTokens; ++token) {
    std::vector<int> best(kExperts);
    std::iota(best.begin(), best.end(), 0);
    const auto score = [&](int expert) { return std::exp(double{logits(expert, token)}); };
    std::ranges::sort(best, [&](int a, int b) { return score(a) > score(b); });
    for (const int expert : {best[0], best[1]}) {
      add_expert(x.sliced(1, token), gate_up.sliced(2, expert), down.sliced(2, expert),
                 score(expert) / (score(best[0]) + score(best[1])), expected.sliced(1, token));
    }
  }
  int wrong = 0;
  out.for_each_value([&](float a, double b) { wrong += std::abs(a - b) < 1e-5 ? 0 : 1; }, expected);
  std::cout << wrong << " of " << out.number_of_elements() << " results are wrong\n";
  return wrong == 0 ? 0 : 1;
}
