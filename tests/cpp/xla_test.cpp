// Known results, each kernel on each instruction set, and tensors past 2^31 elements. The property
// tests are in tests/python.

#include <numeric>

#include "tests/cpp/support.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Xla);

Array counting(const Dims& shape) {
  Values values(reference::count_of(shape));
  std::iota(values.begin(), values.end(), 0);
  return {f32, shape, values};
}

Values scattered(Context& context, const Array& dst, const Array& index, const Array& src,
                 const XlaScatterOptions& options) {
  const Array out(dst.dtype(), dst.shape());
  xla_scatter(context, dst, index, src, out, options);
  return out.values();
}

XlaScatterOptions scalars(ReduceMode mode) {
  return {.inserted_window_dims = {0}, .scattered_dims_to_operand_dims = {0}, .reduce_mode = mode};
}

XlaScatterOptions rows(ReduceMode mode) {
  XlaScatterOptions options = scalars(mode);
  options.update_window_dims = {1};
  return options;
}

XlaGatherOptions slices(const Dims& sizes) {
  return {.slice_sizes = sizes,
          .offset_dims = sizes.size() == 1 ? Dims{} : Dims{1},
          .collapsed_slice_dims = {0},
          .start_index_map = {0}};
}

TEST_P(Xla, ScatterGivesTheWorkedExamples) {
  const Array a = counting({2, 2, 3});
  const Array b = counting({2, 3});
  const auto sum = [&](const Array& src, const Array& index, const Dims& window,
                       const Dims& inserted, const Dims& map) {
    return scattered(context, Array::filled(f32, {4, 5}, 0), index, src,
                     {window, inserted, map, false, false, ReduceMode::sum});
  };
  EXPECT_EQ(sum(b, {i32, {2}, {1, 2}}, {0, 1}, {}, {0, 1}),
            (Values{0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4, 5, 0, 0, 0, 0, 0}));
  EXPECT_EQ(sum(a, {i32, {2, 2}, {0, 1, 2, 0}}, {1, 2}, {}, {0, 1}),
            (Values{0, 0, 1, 2, 0, 0, 3, 4, 5, 0, 6, 7, 8, 0, 0, 9, 10, 11, 0, 0}));
  EXPECT_EQ(sum(b, {i32, {2, 2}, {0, 1, 1, 2}}, {1}, {0}, {0, 1}),
            (Values{0, 0, 1, 2, 0, 0, 0, 3, 4, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(sum(b, {i32, {2, 2}, {0, 1, 1, 2}}, {1}, {1}, {0, 1}),
            (Values{0, 0, 0, 0, 0, 0, 1, 3, 0, 0, 0, 2, 4, 0, 0, 0, 0, 5, 0, 0}));
  EXPECT_EQ(sum(a, {i32, {2, 1}, {2, 1}}, {1, 2}, {}, {1}),
            (Values{0, 6, 7, 9, 2, 0, 9, 13, 15, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(sum(a, {i32, {2, 1}, {2, 1}}, {1, 2}, {}, {0}),
            (Values{0, 0, 0, 0, 0, 6, 7, 8, 0, 0, 9, 11, 13, 0, 0, 3, 4, 5, 0, 0}));
}

TEST_P(Xla, RowsOfAnyWidthMove) {
  const Array index(i64, {3, 1}, {2, 0, 2});
  for (const DType dtype : {u8, i16, f16, bf16, f32, f64}) {
    for (int64_t width = 1; width <= 50; ++width) {
      const Array src(dtype, {3, width});
      for (int64_t i = 0; i < src.size(); ++i) src.set(i, static_cast<double>(random() % 100));
      const Array dst = Array::filled(dtype, {3, width}, 1);
      Values last = dst.values();
      Values sums = last;
      Values picked;
      for (int64_t i = 0; i < src.size(); ++i) {
        const int64_t at = static_cast<int64_t>(index[i / width]) * width + i % width;
        last[at] = src[i];
        sums[at] += src[i];
        picked.push_back(src[at]);
      }
      EXPECT_EQ(scattered(context, dst, index, src, rows(ReduceMode::replace)), last);
      EXPECT_EQ(scattered(context, dst, index, src, rows(ReduceMode::sum)), sums);
      const Array out(dtype, xla_gather_shape(src, index, slices({1, width})));
      xla_gather(context, src, index, out, slices({1, width}));
      EXPECT_EQ(out.values(), picked);
    }
  }
}

TEST_P(Xla, SumsNeitherRaceNorStall) {
  const auto add_ones = [](Context& on, DType dtype, int64_t count) {
    return scattered(on, Array::filled(dtype, {5000}, 0), Array::filled(i32, {count, 1}, 0),
                     Array::filled(dtype, {count}, 1), scalars(ReduceMode::sum))[0];
  };
  for (const int threads : {1, 2, 5}) {
    Context other = context_with(threads);
    EXPECT_EQ(add_ones(other, f32, 100000), 100000);
  }
  EXPECT_EQ(add_ones(context, bf16, 1000), 1000);
}

TEST_P(Xla, ExtremaKeepNaN) {
  for (const DType dtype : {f16, bf16, f32, f64}) {
    for (const ReduceMode mode : {ReduceMode::min, ReduceMode::max}) {
      for (const Values& updates : {Values{kNaN, 5}, Values{5, kNaN}}) {
        EXPECT_TRUE(std::isnan(scattered(context, {dtype, {1}, {0}}, {i32, {2, 1}, {0, 0}},
                                         {dtype, {2}, updates}, scalars(mode))[0]));
      }
    }
  }
}

TEST_P(Xla, AWindowPartlyOutsideFollowsOutOfBounds) {
  const Array out(f32, {3});
  const auto add = [&](OutOfBounds policy) {
    xla_scatter(context, Array::filled(f32, {3}, 0), Array(i32, {1}, {2}),
                Array::filled(f32, {2}, 1), out,
                {.update_window_dims = {0},
                 .scattered_dims_to_operand_dims = {0},
                 .reduce_mode = ReduceMode::sum,
                 .out_of_bounds = policy});
    return out.values();
  };
  EXPECT_TRUE(fails(ErrorKind::index, "index[0] is 2", [&] { add(OutOfBounds::error); }));
  EXPECT_TRUE(is_untouched(out));
  EXPECT_EQ(add(OutOfBounds::drop), (Values{0, 0, 0}));
  EXPECT_EQ(add(OutOfBounds::drop_elements), (Values{0, 0, 1}));
  EXPECT_EQ(add(OutOfBounds::clip), (Values{0, 1, 1}));
}

TEST_P(Xla, NarrowIndicesAreUnsigned) {
  for (const Array& index : {Array(u8, {1}, {200}), Array(u16, {1}, {40000})}) {
    const Array src = counting({index.dtype() == u8 ? 300 : 70000});
    const Array out(f32, {});
    xla_gather(context, src, index, out, slices({1}));
    EXPECT_EQ(out[0], index[0]);
    const Values result = scattered(context, src, index, {f32, {}, {-1}}, scalars(ReduceMode::min));
    EXPECT_EQ(result[static_cast<int64_t>(index[0])], -1);
  }
}

TEST_P(Xla, OffsetsPass32Bits) {
  constexpr int64_t kRows = 524289;
  constexpr int64_t kWidth = 4096;
  const LazyMemory memory(2 * kRows * kWidth);
  const Tensor table(memory.data(), bf16, {kRows, kWidth});
  const Array row = Array::random(random, bf16, {1, kWidth});
  const Array last(i32, {1, 1}, {kRows - 1});
  xla_scatter(context, table, last, row, table, rows(ReduceMode::sum));
  EXPECT_LT(context.workspace_bytes(), 5 * kWidth);
  const auto* stored = static_cast<const std::uint16_t*>(memory.data()) + (kRows - 1) * kWidth;
  EXPECT_EQ(reference::values_of({stored, bf16, {kWidth}}), row.values());

  const Array out(bf16, {1, kWidth});
  xla_gather(context, table, last, out, slices({1, kWidth}));
  EXPECT_TRUE(has_same_bits(out, row));
  const ConstTensor upside_down(stored, bf16, {kRows, kWidth}, {-kWidth, 1});
  const Array again(bf16, {1, kWidth});
  xla_gather(context, upside_down, Array(i32, {1, 1}, {0}), again, slices({1, kWidth}));
  EXPECT_TRUE(has_same_bits(again, row));
}

TEST_P(Xla, StridesPass32Bits) {
  // One stride that a kernel cannot take, and one that it can but whose multiples it cannot.
  for (const int64_t stride : {(int64_t{1} << 31) + 3, (int64_t{1} << 31) - 3}) {
    const LazyMemory memory(2 * stride + 2);
    const Tensor far(memory.data(), u8, {2, 3}, {1, stride});
    const Array index(i32, {2, 1}, {1, 0});
    xla_gather(context, Array(u8, {2, 3}, {1, 2, 3, 4, 5, 6}), index, far, slices({1, 3}));
    EXPECT_EQ(reference::values_of(far), (Values{4, 5, 6, 1, 2, 3}));
    xla_scatter(context, far, index, Array::filled(u8, {2, 3}, 10), far, rows(ReduceMode::sum));
    EXPECT_EQ(reference::values_of(far), (Values{14, 15, 16, 11, 12, 13}));
  }
}

TEST(XlaChecks, FailuresLeaveTheOutputUntouched) {
  Context starved({.allocator = {[](std::size_t, std::size_t) -> void* { return nullptr; },
                                 [](void*, std::size_t) {}}});
  const Array ones = Array::filled(bf16, {1, 2}, 1);
  const Array index(i32, {1, 1}, {0});
  const Array out(bf16, {1, 2});
  EXPECT_TRUE(fails(ErrorKind::memory, "xla_scatter: could not allocate",
                    [&] { xla_scatter(starved, ones, index, ones, out, rows(ReduceMode::sum)); }));
  XlaGatherOptions dropping = slices({1, 2});
  dropping.out_of_bounds = OutOfBounds::drop;
  EXPECT_TRUE(fails(ErrorKind::value, "xla_gather: out_of_bounds",
                    [&] { xla_gather(starved, ones, index, out, dropping); }));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
