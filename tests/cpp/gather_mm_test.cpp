// The property test is in Python, where NumPy's take and matmul are the reference.

#include "tests/cpp/support.h"
#include "tests/reference/matmul.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(GatherMm);

Array run(Context& context, const ConstTensor& lhs, const ConstTensor& rhs,
          const GatherMmOptions& options = {}) {
  Array out(lhs.dtype(), gather_mm_shape(lhs, rhs, options));
  gather_mm(context, lhs, rhs, out, options);
  return out;
}

TEST_P(GatherMm, MultipliesFloat64AtEveryTileHeight) {
  for (const auto& [depth, columns] : std::vector<std::array<int64_t, 2>>{{32, 64}, {19, 37}}) {
    const Array rhs = Array::random(random, f64, {depth, columns});
    for (int64_t rows = 1; rows <= 13; ++rows) {
      const Array lhs = Array::random(random, f64, {rows, depth});
      for (const Layout layout : kLayouts) {
        EXPECT_TRUE(is_close(run(context, lhs, in_layout(rhs, layout)),
                             reference::gather_mm(lhs, rhs, {}), 1e-14));
      }
    }
  }
}

TEST_P(GatherMm, MultipliesComplexNumbers) {
  const auto draw = [&](DType dtype, const Dims& shape) {
    return Array(dtype, shape,
                 Array::random(random, f64, {2 * reference::count_of(shape)}).values());
  };
  for (const auto& [dtype, slack] : {std::pair{c64, 2e-6}, {c128, 1e-14}}) {
    const Array lhs = draw(dtype, {7, 19});
    const Array rhs = draw(dtype, {19, 37});
    for (const Layout layout : kLayouts) {
      EXPECT_TRUE(is_close(run(context, in_layout(lhs, layout), in_layout(rhs, layout)),
                           reference::gather_mm(lhs, rhs, {}), slack));
    }
  }
}

TEST_P(GatherMm, TakesTheSameExpertTwice) {
  const Array out = run(context, Array(f32, {2, 1, 1, 1}, {1, 2}), Array(f32, {2, 1, 1}, {10, 100}),
                        {.rhs_indices = Array(u16, {2, 2}, {0, 0, 0, 1})});
  EXPECT_EQ(out.values(), (Values{10, 10, 20, 200}));
}

TEST_P(GatherMm, GivesZerosForNoDepth) {
  EXPECT_TRUE(is_close(run(context, Array(f32, {1, 2, 0}), Array(f32, {1, 0, 3})),
                       Array::filled(f32, {1, 2, 3}, 0)));
}

TEST_P(GatherMm, ReadsNothingPastARow) {
  const auto ones = [](DType dtype, const Dims& shape) {
    return in_layout(Array::filled(dtype, shape, 1), Layout::padded);
  };
  EXPECT_EQ(run(context, ones(f32, {2, 1, 65}), ones(f32, {1, 65, 3})).values(), Values(6, 65));
  EXPECT_EQ(run(context, ones(f16, {2, 3}), ones(f16, {3, 4})).values(), Values(8, 3));
}

TEST_P(GatherMm, TakesDenseHalvesAtAnOddElement) {
  const Array ones = Array::filled(f16, {13}, 1);
  const Array lhs = ones.restrided({2, 3}, {3, 1}, 1);
  const Array rhs = ones.restrided({3, 4}, {4, 1}, 1);
  EXPECT_EQ(run(context, lhs, rhs).values(), Values(8, 3));
}

TEST_P(GatherMm, TakesNarrowIndicesAndOffsetsPast2To31) {
  constexpr int64_t kStride = 60000;
  const LazyMemory memory(70000 * kStride * 2);
  for (const auto& [dtype, index] : {std::pair{u8, 200}, {u16, 40000}}) {
    auto* const element = static_cast<std::uint16_t*>(memory.data()) + index * kStride;
    copy_elements(Array::filled(bf16, {1}, 3), Tensor(element, bf16, {1}));
    const ConstTensor far(memory.data(), bf16, {70000, 1, 1}, {kStride, 1, 1});
    const Array indices = Array::filled(dtype, {1}, index);
    EXPECT_EQ(run(context, far, far, {indices, indices}).values(), Values{9});
  }
}

TEST_P(GatherMm, WorksAfterAnError) {
  const Array lhs = Array::filled(f32, {2, 3}, 1);
  const Array out(f32, {2, 2});
  EXPECT_TRUE(fails(ErrorKind::value, "must be [..., M, K] and [..., K, N]",
                    [&] { gather_mm(context, lhs, Array(f32, {4, 2}), out); }));
  gather_mm(context, lhs, Array::filled(f32, {3, 2}, 1), out);
  EXPECT_EQ(out.values(), Values(4, 3));
}

TEST_P(GatherMm, RefusesBadArguments) {
  const Array lhs = Array::filled(f32, {2, 2, 3}, 1);
  const Array rhs = Array::filled(f32, {8, 3, 2}, 1);
  const Array out(f32, {2, 2, 2});
  const auto refuses = [&](ErrorKind kind, const char* text, const Array& right,
                           const GatherMmOptions& options = {}) {
    return fails(kind, text, [&] { gather_mm(context, lhs, right, out, options); });
  };
  const Array ids(i32, {2}, {0, 1});
  using enum ErrorKind;
  EXPECT_TRUE(refuses(index, "gather_mm: rhs_indices[1] is 8, but rhs has 8 entries on axis 0", rhs,
                      {.rhs_indices = Array(u32, {2}, {0, 8})}));
  EXPECT_TRUE(refuses(index, "lhs_indices[0] is -1", rhs, {Array(i8, {2}), ids}));
  EXPECT_TRUE(refuses(index, "is 4294967296", rhs, {{}, Array(i64, {2}, {0, 0x1p32})}));
  EXPECT_TRUE(refuses(value, "[2] of lhs and [8] of rhs do not broadcast", rhs));
  EXPECT_TRUE(refuses(value, "must be [..., M, K] and [..., K, N]", Array(f32, {4, 2})));
  EXPECT_TRUE(refuses(value, "rhs has shape [3], but needs at least 2", Array(f32, {3})));
  EXPECT_TRUE(refuses(value, "needs at least 4", rhs, {.rhs_indices = ids, .num_batch_axes = 1}));
  EXPECT_TRUE(
      refuses(value, "flat_indices needs 0", rhs, {.num_batch_axes = 1, .flat_indices = true}));
  EXPECT_TRUE(
      refuses(value, "more than 16 axes", rhs, {{}, Array::filled(i32, std::vector(15, 1), 0)}));
  EXPECT_TRUE(refuses(type, "rhs is float64, but must be float32", Array(f64, {3, 2})));
  EXPECT_TRUE(refuses(type, "rhs_indices is float32", rhs, {.rhs_indices = lhs}));
  EXPECT_TRUE(refuses(value, "out overlaps rhs", out.restrided({3, 2}, {2, 1})));
  EXPECT_TRUE(
      fails(type, "lhs is int32", [&] { run(context, Array(i32, {1, 1}), Array(i32, {1, 1})); }));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
