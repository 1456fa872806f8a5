// What `quantize` writes. The Python tests hold its errors to the gguf package's and to set bounds.

#include "tests/cpp/support.h"
#include "tests/reference/planes.h"
#include "tests/reference/quantized.h"

namespace halmoe::test {
namespace {

using enum QuantFormat;

HALMOE_SUITE_ON_EACH_ISA(Quantize);

TEST_P(Quantize, TakesAnyStridesAndWritesTheSameBitsOnEveryCpu) {
  Context lowest({.max_isa = available_isas().front()});
  const std::vector<std::pair<QuantFormat, double>> errors{
      {q8_0, 0.005}, {q4_0, 0.07},  {mxfp4, 0.13}, {q5_0, 0.031},
      {q4_k, 0.058}, {q5_k, 0.029}, {q6_k, 0.014}};
  for (const auto& [format, error] : errors) {
    SCOPED_TRACE(name_of(format));
    const Array w = Array::random(random, bf16, {2, 3, 4096 + reference::values_in_block(format)});
    const Array expected(u8, quantized_shape(w.shape(), format));
    quantize(lowest, w, format, expected);
    for (const Layout layout : kLayouts) {
      const Array out = in_layout({u8, expected.shape()}, layout);
      quantize(context, in_layout(w, layout), format, out);
      EXPECT_TRUE(has_same_bits(out, expected));
      const Array back = in_layout({f32, w.shape()}, layout);
      dequantize(context, {expected, format, w.shape()}, back);
      EXPECT_LT(reference::relative_error(back, w), error);
    }
  }
}

TEST_P(Quantize, Fp8HasAScaleForEachBlockAndForItsEdges) {
  const Array w = Array::random(random, f32, {2, 130, 300});
  for (int64_t i = 0; i < w.size(); ++i) {
    const int64_t block = i % 300 / 128 + 3 * (i / 300 % 130 / 128) + 6 * (i / 300 / 130);
    w.set(i, std::ldexp(w[i], 20 * static_cast<int>(block) - 110));
  }
  ASSERT_EQ(quantized_scales_shape(w.shape(), fp8), (Dims{2, 2, 3}));
  for (const Layout layout : {Layout::contiguous, Layout::transposed, Layout::reversed}) {
    const Array out = in_layout({u8, w.shape()}, layout);
    const Array scales = in_layout({f32, {2, 2, 3}}, layout);
    quantize(context, in_layout(w, layout), fp8, out, scales);
    const Values stored =
        reference::dequantize({.format = fp8, .codes = out, .scales = scales, .block = {128, 128}})
            .values();
    const Values given = w.values();
    int64_t far_off = 0;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!(std::abs(stored[i] - given[i]) <= std::abs(given[i]) / 16)) ++far_off;
    }
    // Only those under 2^-14 of their block's largest, which become subnormal, may lose more.
    EXPECT_LT(far_off, w.size() >> 12);
  }
}

TEST_P(Quantize, RefusesWhatNoBlockHolds) {
  const Array w = Array::filled(f32, {3, 8192}, 1);
  const Array out(u8, quantized_shape(w.shape(), q4_0));
  const Array codes(u8, w.shape());
  const Array scales(f32, {1, 64});
  const auto is_refused = [](const auto& run) {
    return fails(ErrorKind::value, "w[1, 5000] is", run);
  };
  for (const double value : {kNaN, -kInfinity, 6e5}) {
    w.set(8192 + 5000, value);
    w.set(2 * int64_t{8192}, value);
    EXPECT_TRUE(is_refused([&] { quantize(context, w, q4_0, out); }));
    if (std::isfinite(value)) continue;
    EXPECT_TRUE(is_refused([&] { quantize(context, w, fp8, codes, scales); }));
  }
  EXPECT_TRUE(is_untouched(out) && is_untouched(codes) && is_untouched(scales));
}

TEST_P(Quantize, ScalesGoWithFp8Alone) {
  const Array w = Array::filled(f32, {1, 32}, 1);
  const Array out(u8, w.shape());
  const Array scales(f32, {1, 1});
  EXPECT_TRUE(fails(ErrorKind::value, "needs an output for scales",
                    [&] { quantize(context, w, fp8, out); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "only fp8", [&] { quantize(context, w, q8_0, out, scales); }));
}

}  // namespace
}  // namespace halmoe::test
