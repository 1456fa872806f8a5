#include "tests/cpp/support.h"
#include "tests/reference/layer.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(GroupedMm);

Array run(Context& context, const Array& x, const Weights& w, const Array& offsets,
          Layout layout = Layout::contiguous) {
  Array out = in_layout({x.dtype(), grouped_mm_shape(x, w)}, layout);
  grouped_mm(context, x, w, offsets, out);
  return out;
}

Array ends_of(const std::vector<int64_t>& counts) {
  Values ends;
  for (const int64_t count : counts) {
    ends.push_back((ends.empty() ? 0 : ends.back()) + static_cast<double>(count));
  }
  return {i32, {std::ssize(ends)}, ends};
}

TEST_P(GroupedMm, MatchesTheReferenceAtEveryTileHeight) {
  const Array offsets = ends_of({1, 2, 0, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 17, 25});
  for (const DType dtype : kFloats) {
    for (const auto& [depth, columns] : std::vector<std::array<int64_t, 2>>{
             {1, 1}, {3, 17}, {65, 3}, {32, 128}, {48, 70}, {19, 64}}) {
      const Array x = Array::random(random, f32, {153, depth});
      const Array w = Array::random(random, dtype, {offsets.size(), depth, columns});
      const Array expected = reference::grouped_mm(x, w, offsets);
      for (const Layout layout : kLayouts) {
        EXPECT_TRUE(is_close(run(context, x, in_layout(w, layout), offsets), expected));
      }
    }
  }
}

TEST_P(GroupedMm, TakesHalfRowsAndAnyStrides) {
  const Array offsets = ends_of({2, 9});
  for (const DType dtype : kFloats) {
    const Array x = Array::random(random, dtype, {13, 48});
    const Array w = Array::random(random, dtype, {2, 48, 67});
    for (const Layout layout : kLayouts) {
      EXPECT_TRUE(
          is_close(run(context, in_layout(x, layout), w, in_layout(offsets, layout), layout),
                   reference::grouped_mm(x, w, offsets)));
    }
  }
}

TEST_P(GroupedMm, CrossesEveryBlockBoundaryWithTheSameBits) {
  for (const auto& [rows, depth, columns] : std::vector<std::array<int64_t, 3>>{
           {500, 20, 900}, {7, 20496, 65}, {7, 16, 20483}, {9, 2100, 300}, {15, 2064, 139}}) {
    const Array offsets = ends_of({rows - 2, 2});
    const Array x = Array::random(random, f32, {rows, depth});
    const Array stored = Array::random(random, bf16, {2, depth, columns});
    const Array expected = reference::grouped_mm(x, stored, offsets);
    for (const Array& w : {stored, in_layout(stored, Layout::transposed)}) {
      const Array out = run(context, x, w, offsets);
      EXPECT_TRUE(is_close(out, expected, 2e-5));
      for (const int threads : {1, 7}) {
        Context other = context_with(threads);
        EXPECT_TRUE(has_same_bits(run(other, x, w, offsets), out));
      }
    }
  }
}

TEST_P(GroupedMm, TakesAListOfMatrices) {
  const Array x = Array::random(random, f32, {6, 16});
  const Array w = Array::random(random, f16, {2, 16, 64});
  const Array second = in_layout(w.entry(1), Layout::transposed);
  EXPECT_TRUE(
      is_close(run(context, x, std::vector<ConstTensor>{w.entry(0), second}, ends_of({1, 5})),
               reference::grouped_mm(x, w, ends_of({1, 5}))));
}

TEST_P(GroupedMm, GivesZerosPastTheLastGroupAndForNoDepth) {
  const auto ones = [](const Dims& shape) { return Array::filled(f32, shape, 1); };
  EXPECT_EQ(run(context, ones({4, 2}), ones({2, 2, 2}), ends_of({1, 2})).values(),
            (Values{2, 2, 2, 2, 2, 2, 0, 0}));
  EXPECT_EQ(run(context, ones({2, 0}), ones({1, 0, 70}), ends_of({2})).values(), Values(140, 0));
  EXPECT_EQ(run(context, ones({2, 3}), ones({0, 3, 2}), ends_of({})).values(), Values(4, 0));
  EXPECT_EQ(run(context, ones({0, 3}), ones({1, 3, 2}), ends_of({0})).shape(), (Dims{0, 2}));
}

TEST_P(GroupedMm, TakesStridesPast32Bits) {
  constexpr int64_t kFar = (int64_t{1} << 31) + 8;
  const LazyMemory memory(2 * (kFar + 4096));
  const Array x = Array::random(random, bf16, {3, 2});
  const Array w = Array::random(random, bf16, {2, 2, 2});
  for (const Dims& strides : {Dims{kFar, 2, 1}, Dims{2, kFar, 1}, Dims{2, 1, kFar}}) {
    const Tensor far(memory.data(), bf16, w.shape(), strides);
    copy_elements(w, far);
    EXPECT_TRUE(is_close(run(context, x, far, ends_of({1, 2})),
                         reference::grouped_mm(x, w, ends_of({1, 2}))));
  }
}

TEST_P(GroupedMm, RefusesBadArguments) {
  const Array x = Array::filled(f32, {2, 3}, 1);
  const Array w = Array::filled(f32, {2, 3, 2}, 1);
  const Array out(f32, {2, 2});
  const auto refuses = [&](ErrorKind kind, const char* text, const Array& rows,
                           const Weights& weights, const Values& ends) {
    return fails(kind, text, [&] {
      grouped_mm(context, rows, weights, Array(i64, {std::ssize(ends)}, ends), out);
    });
  };
  using enum ErrorKind;
  EXPECT_TRUE(refuses(value, "w has shape [2, 4, 2]", x, Array(f32, {2, 4, 2}), {1, 2}));
  EXPECT_TRUE(refuses(value, "must not decrease", x, w, {2, 1}));
  EXPECT_TRUE(refuses(index, "offsets[1] is 3, but x has 2 rows", x, w, {1, 3}));
  EXPECT_TRUE(refuses(value, "offsets has shape [1]", x, w, {1}));
  EXPECT_TRUE(refuses(type, "w is float32, but must be float16", {f16, {2, 3}}, w, {1, 2}));
  EXPECT_TRUE(
      refuses(value, "w[1] has shape [2, 3]", x, std::vector<ConstTensor>{w.entry(0), x}, {1, 2}));
  EXPECT_TRUE(refuses(value, "empty list", x, std::vector<ConstTensor>{}, {}));
  EXPECT_TRUE(is_untouched(out));
  EXPECT_EQ(run(context, x, w, ends_of({1, 1})).values(), Values(4, 3));
}

}  // namespace
}  // namespace halmoe::test
