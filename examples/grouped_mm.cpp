// Calls the linkable grouped matmul, under its own schedule or one from docs/schedules.md.

#include <HalideBuffer.h>
#include <halmoe/kernels/halmoe_grouped_mm_f32.h>

#include <iostream>

int main() {
  using Halide::Runtime::Buffer;
  constexpr int kRows = 40;
  constexpr int kDepth = 100;
  constexpr int kColumns = 70;
  constexpr int kFirstExpertsRows = 15;

  // Halide lists the innermost extent first.
  Buffer<float> x(kDepth, kRows);
  Buffer<float> w(kColumns, kDepth, 2);
  Buffer<int> offsets(2);
  Buffer<float> out(kColumns, kRows);
  x.fill([](int /*depth*/, int row) { return static_cast<float>(row); });
  w.fill([](int column, int /*depth*/, int expert) { return static_cast<float>(column + expert); });
  offsets(0) = kFirstExpertsRows;
  offsets(1) = kRows;

  if (halmoe_grouped_mm_f32(x, w, offsets, out) != 0) return 1;

  int wrong = 0;
  out.for_each_element([&](int column, int row) {
    const int expert = row < kFirstExpertsRows ? 0 : 1;
    wrong += out(column, row) == static_cast<float>(kDepth * row * (column + expert)) ? 0 : 1;
  });
  std::cout << wrong << " of " << out.number_of_elements() << " results are wrong\n";
  return wrong == 0 ? 0 : 1;
}
