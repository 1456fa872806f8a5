#include "tests/cpp/support.h"
#include "tests/reference/matmul.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(GroupedMmWgrad);

Array run(Context& context, const Array& x, const Array& grad, const Array& offsets,
          Layout layout = Layout::contiguous) {
  Array out = in_layout({x.dtype(), grouped_mm_wgrad_shape(x, grad, offsets)}, layout);
  grouped_mm_wgrad(context, x, grad, offsets, out);
  return out;
}

TEST_P(GroupedMmWgrad, MatchesTheReferenceInEveryTypeAndLayout) {
  const Array offsets(u8, {5}, {1, 1, 17, 49, 52});
  for (const DType dtype : kFloats) {
    for (const auto& [depth, columns] :
         std::vector<std::array<int64_t, 2>>{{1, 1}, {3, 70}, {65, 2}, {19, 33}, {9, 64}}) {
      const Array x = Array::random(random, dtype, {55, depth});
      const Array grad = Array::random(random, dtype, {55, columns});
      x.set(x.size() - 1, kNaN);
      const Array expected = reference::grouped_mm_wgrad(x, grad, offsets);
      for (const Layout layout : kLayouts) {
        EXPECT_TRUE(is_close(run(context, x, grad, offsets, layout), expected));
        EXPECT_TRUE(is_close(run(context, in_layout(x, layout), in_layout(grad, layout), offsets),
                             expected));
      }
    }
  }
}

TEST_P(GroupedMmWgrad, CrossesEveryBlockBoundaryWithTheSameBits) {
  Context single = context_with(1);
  for (const auto& [rows, depth, columns] : std::vector<std::array<int64_t, 3>>{
           {2200, 9, 70}, {2200, 3, 128}, {12, 410, 900}, {20500, 2, 65}}) {
    const Array offsets(i64, {2}, {4, static_cast<double>(rows)});
    const Array x = Array::random(random, f32, {rows, depth});
    const Array grad = Array::random(random, f32, {rows, columns});
    const Array out = run(context, x, grad, offsets);
    EXPECT_TRUE(is_close(out, reference::grouped_mm_wgrad(x, grad, offsets), 1e-5));
    EXPECT_TRUE(has_same_bits(out, run(single, x, grad, offsets)));
  }
}

TEST_P(GroupedMmWgrad, GivesZerosForAnEmptyGroupAndSumsHalvesInFloat32) {
  const Array ones = Array::filled(bf16, {1001, 1}, 1);
  EXPECT_EQ(run(context, ones, ones, {i32, {3}, {1000, 1000, 1001}}).values(),
            Values({1000, 0, 1}));
  const Array pairs = Array::filled(f32, {3, 2}, 1);
  EXPECT_EQ(run(context, pairs, pairs, {i32, {3}, {2, 2, 3}}).values(),
            Values({2, 2, 2, 2, 0, 0, 0, 0, 1, 1, 1, 1}));
  const Array none(f32, {0, 2});
  EXPECT_EQ(run(context, none, none, {i32, {1}, {0}}).values(), Values(4, 0));
  EXPECT_EQ(run(context, none, none, {i32, {0}}).size(), 0);
}

TEST_P(GroupedMmWgrad, RefusesBadInputBeforeWriting) {
  const Array x = Array::filled(f32, {2, 2}, 1);
  const Array ends(i32, {2}, {1, 2});
  const Array out(f32, {2, 2, 2});
  const auto call = [&](const Array& grad, const Array& offsets) {
    return [&, grad, offsets] { grouped_mm_wgrad(context, x, grad, offsets, out); };
  };
  EXPECT_TRUE(fails(ErrorKind::type, "grad is float16", call({f16, {2, 2}}, ends)));
  EXPECT_TRUE(fails(ErrorKind::value, "grad has shape [3, 2]", call({f32, {3, 2}}, ends)));
  EXPECT_TRUE(fails(ErrorKind::index, "offsets[1] is 3", call(x, {i32, {2}, {1, 3}})));
  EXPECT_TRUE(fails(ErrorKind::value, "must not decrease", call(x, {i32, {2}, {2, 1}})));
  EXPECT_TRUE(fails(ErrorKind::value, "out overlaps grad", call(out.entry(1), ends)));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
