// Runs the two pipelines of generators.cpp in a row, and checks them against plain loops.

#include <HalideBuffer.h>
#include <normalized_gather.h>
#include <rectified_experts.h>

#include <algorithm>
#include <cmath>
#include <iostream>

int main() {
  using Halide::Runtime::Buffer;
  constexpr int kTokens = 40;
  constexpr int kWidth = 50;
  constexpr int kColumns = 100;

  // Every token goes to expert 0 in its first slot, and to expert 1 in its second.
  Buffer<int> assignment_of_row(2 * kTokens);
  Buffer<int> offsets(2);
  assignment_of_row.fill([](int row) { return row % kTokens * 2 + row / kTokens; });
  offsets.fill([](int expert) { return (expert + 1) * kTokens; });
  Buffer<float> x(kWidth, kTokens);
  Buffer<float> w(kColumns, kWidth, 2);
  x.fill([](int i, int token) { return std::sin(static_cast<float>(i * token + 1)); });
  w.fill([](int n, int i, int expert) { return std::cos(static_cast<float>(n * i + expert)); });

  Buffer<float> rows(kWidth, 2 * kTokens);
  Buffer<float> out(kColumns, 2 * kTokens);
  if (normalized_gather(x, assignment_of_row, 2, rows) != 0) return 1;
  if (rectified_experts(rows, w, offsets, out) != 0) return 1;

  int wrong = 0;
  out.for_each_element([&](int column, int row) {
    double squares = 0;
    double sum = 0;
    for (int i = 0; i < kWidth; ++i) {
      const double value = x(i, row % kTokens);
      squares += value * value;
      sum += value * w(column, i, row / kTokens);
    }
    const double expected = std::max(sum / std::sqrt(squares / kWidth + 1e-6) / 2, 0.0);
    wrong += std::abs(out(column, row) - expected) < 1e-4 ? 0 : 1;
  });
  std::cout << wrong << " of " << out.number_of_elements() << " results are wrong\n";
  return wrong == 0 ? 0 : 1;
}
