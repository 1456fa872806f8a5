// The layer against the float64 reference on dequantised weights. The Python tests hold
// `dequantize` to the gguf package.

#include "tests/reference/quantized.h"
#include "tests/cpp/layer_case.h"

namespace halmoe::test {
namespace {

using enum QuantFormat;

constexpr std::array kFormats{q8_0, q4_0, mxfp4, q4_k, q5_k, q6_k};

struct RandomBlocks {
  Array bytes;
  QuantizedTensor tensor;
  Array values;

  RandomBlocks(Context& context, Random& random, QuantFormat format, const Dims& shape)
      : bytes(reference::random_blocks(random, format, shape)),
        tensor(bytes, format, shape),
        values(f32, shape) {
    dequantize(context, tensor, values);
  }
};

HALMOE_SUITE_ON_EACH_ISA(Quantized);

TEST_P(Quantized, LayerMatchesTheDequantisedWeights) {
  for (const QuantFormat format : kFormats) {
    SCOPED_TRACE(name_of(format));
    // Two depth blocks; and where the format allows, columns that fill no whole panel.
    const int64_t width = format < q4_k ? 1056 : 1280;
    const int64_t hidden = format < q4_k ? 32 : 256;
    LayerCase c(random, {9, width, hidden, 2, 1});
    const RandomBlocks gate_up(context, random, format, c.gate_up.shape());
    const RandomBlocks down(context, random, format, c.down.shape());
    c.gate_up = gate_up.values;
    c.down = down.values;
    const Array in_place(f32, c.x.shape());
    moe(context, c.x, c.ids, c.weights, gate_up.tensor, down.tensor, in_place);
    EXPECT_TRUE(is_close(in_place, c.expected(), 1e-5));
    const Array packed(f32, c.x.shape());
    Experts(context, gate_up.tensor, down.tensor)(context, c.x, c.ids, c.weights, packed);
    EXPECT_TRUE(has_same_bits(packed, in_place));
  }
}

TEST_P(Quantized, Int8ActivationsLoseNothingButTheirRounding) {
  for (const QuantFormat format : kFormats) {
    SCOPED_TRACE(name_of(format));
    LayerCase c(random, {11, 1280, 37, 2, 1});
    const RandomBlocks gate_up(context, random, format, c.gate_up.shape());
    c.gate_up = gate_up.values;
    const Array out(f32, c.x.shape());
    const auto run = [&] {
      moe(context, c.x, c.ids, c.weights, gate_up.tensor, c.down, out, {.int8_activations = true});
    };
    run();
    const double error = reference::relative_error(out, c.expected());
    EXPECT_LT(error, 0.02);
    EXPECT_EQ(error > 1e-4, format != q8_0);

    // Whole multiples of a group's scale, with zeros and the largest sums among them.
    for (int64_t i = 0; i < c.x.size(); ++i) {
      const double code = i % 16 == 0 || i < 1280 ? 127 : std::round(c.x[i] * 127);
      c.x.set(i, i / 32 % 7 == 3 ? 0 : std::ldexp(code, static_cast<int>(i / 32 % 3) - 9));
    }
    run();
    EXPECT_TRUE(is_close(out, c.expected(), 1e-5));
  }
}

TEST_P(Quantized, Int8SumsHoldTheLargestLevels) {
  for (const QuantFormat format : {q4_0, q4_k, q5_k, q6_k}) {
    LayerCase c(random, {1, 256, 1, 1, 1, f32, f32, Gating::none});
    const RandomBlocks w(context, random, format, c.gate_up.shape());
    auto* const bytes = static_cast<std::uint8_t*>(w.bytes.data());
    for (int64_t i = 0; i < w.bytes.size(); ++i) {
      const bool is_k_scale = format == q6_k ? i >= 192 : i < 16;
      const bool is_scale = format == q4_0 ? i % 18 < 2 : is_k_scale;
      if (!is_scale) bytes[i] = 0xff;
    }
    dequantize(context, w.tensor, w.values);
    c.gate_up = w.values;
    c.options.activation = Activation::relu;
    c.options.int8_activations = true;
    for (const double value : {127.0 / 1024, -127.0 / 1024}) {
      c.x = Array::filled(f32, c.x.shape(), value);
      const Array out(f32, c.x.shape());
      moe(context, c.x, c.ids, c.weights, w.tensor, c.down, out, c.options);
      EXPECT_TRUE(is_close(out, c.expected(), 1e-3)) << name_of(format);
    }
  }
}

TEST_P(Quantized, EachWeightHasItsOwnFormat) {
  LayerCase c(random, {7, 256, 37, 3, 2, bf16});
  const RandomBlocks gate(context, random, q4_k, {3, 37, 256});
  const RandomBlocks up(context, random, q4_0, {3, 37, 256});
  const Array float_up = Array::random(random, f16, {3, 37, 256}, 0.1);
  const Array bias = Array::random(random, f32, {3, 74});
  std::vector<QuantizedTensor> listed_up;
  listed_up.reserve(3);
  for (int e = 0; e < 3; ++e) listed_up.emplace_back(up.bytes.entry(e), q4_0, Dims{37, 256});
  c.gate_up = gate.values;
  for (const bool is_quantized : {true, false}) {
    const Weights given = is_quantized ? Weights(listed_up) : Weights(float_up);
    const Array out(bf16, c.x.shape());
    moe(context, c.x, c.ids, c.weights, gate.tensor, c.down, out,
        {.up = given, .gate_up_bias = bias});
    const Array joined(f32, {3, 74, 256});
    for (int64_t i = 0; i < gate.values.size(); ++i) {
      const int64_t first = i / (37 * int64_t{256}) * 37 * 256;
      joined.set(first + i, gate.values[i]);
      joined.set(first + i + 37 * int64_t{256}, is_quantized ? up.values[i] : float_up[i]);
    }
    EXPECT_TRUE(is_close(
        out, reference::moe(c.x, c.ids, c.weights, joined, c.down, {.gate_up_bias = bias}), 1e-5));
  }
}

TEST_P(Quantized, ATokenHasTheSameBitsInEveryTile) {
  constexpr int64_t kTokens = 27;
  const Array x = Array::random(random, f32, {kTokens, 1280});
  const Array ids = Array::filled(i32, {kTokens, 1}, 0);
  const Array weights = Array::filled(f32, {kTokens, 1}, 1);
  Context alone = context_with(1);
  for (const QuantFormat format : kFormats) {
    const RandomBlocks gate_up(context, random, format, {1, 512, 1280});
    const RandomBlocks down(context, random, format, {1, 1280, 256});
    for (const bool is_int8 : {false, true}) {
      const Experts experts(context, gate_up.tensor, down.tensor, {.int8_activations = is_int8});
      const Array all(f32, x.shape());
      experts(alone, x, ids, weights, all);
      for (int64_t count = 1; count <= 13; ++count) {
        const Array some(f32, {count, 1280});
        experts(context, x.slice(0, 0, count), ids.slice(0, 0, count), weights.slice(0, 0, count),
                some);
        EXPECT_TRUE(has_same_bits(some, all.slice(0, 0, count))) << name_of(format) << " " << count;
      }
    }
  }
}

TEST_P(Quantized, NaNStaysInItsToken) {
  const LayerCase c(random, {3, 256, 256, 1, 1});
  c.x.set(256 + 31, kNaN);
  for (const QuantFormat format : kFormats) {
    const RandomBlocks gate_up(context, random, format, c.gate_up.shape());
    const Array out(f32, c.x.shape());
    for (const bool is_int8 : {false, true}) {
      moe(context, c.x, c.ids, c.weights, gate_up.tensor, c.down, out,
          {.int8_activations = is_int8});
      for (int64_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i / 256 == 1);
    }
  }
}

TEST_P(Quantized, QuantizeTakesAnyStrides) {
  for (const auto& [format, error] : {std::pair(q8_0, 0.005), {q4_0, 0.07}, {mxfp4, 0.13}}) {
    const Array w = Array::random(random, bf16, {2, 3, 4128});
    const Array expected(u8, quantized_shape(w.shape(), format));
    quantize(context, w, format, expected);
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

TEST_P(Quantized, QuantizeRefusesWhatNoBlockHolds) {
  const Array w = Array::filled(f32, {3, 8192}, 1);
  const Array out(u8, quantized_shape(w.shape(), q4_0));
  for (const double value : {kNaN, -kInfinity, 6e5}) {
    w.set(8192 + 5000, value);
    w.set(2 * int64_t{8192}, value);
    EXPECT_TRUE(fails(ErrorKind::value, "w[1, 5000] is", [&] { quantize(context, w, q4_0, out); }));
  }
  EXPECT_TRUE(is_untouched(out));
}

TEST(QuantizedTensor, RefusesBytesThatDoNotFit) {
  const Array bytes(u8, {2, 72});
  const auto refused = [](const char* text, const Array& data, const Dims& shape) {
    return fails(ErrorKind::value, text, [&] { QuantizedTensor(data, q4_0, shape); });
  };
  EXPECT_TRUE(refused("takes 72 bytes", bytes, {2, 64}));
  EXPECT_TRUE(refused("multiple of 32", bytes, {2, 100}));
  EXPECT_TRUE(refused("multiple of 32", bytes, {}));
  EXPECT_TRUE(refused("contiguous", bytes.slice(1, 0, 36, 2), {2, 64}));
  EXPECT_TRUE(refused("contiguous", bytes.slice(1, 0, 36), {128}));
  EXPECT_TRUE(fails(ErrorKind::value, "each axis",
                    [] { QuantizedTensor({nullptr, u8, {0, INT64_MAX}}, q4_0, {0, 32}); }));
}

TEST(QuantizedTensor, EmptySizesGiveZeros) {
  Context context;
  const Array x = Array::filled(f32, {1, 32}, 1);
  const QuantizedTensor gate_up({nullptr, u8, {0}}, q8_0, {1, 0, 32});
  const QuantizedTensor down({nullptr, u8, {0}}, q4_k, {1, 32, 0});
  const Array ids = Array::filled(i32, {1, 1}, 0);
  const Array in_place(f32, {1, 32});
  const Array packed(f32, {1, 32});
  moe(context, x, ids, x.slice(1, 0, 1), gate_up, down, in_place);
  Experts(context, gate_up, down)(context, x, ids, x.slice(1, 0, 1), packed);
  EXPECT_EQ(in_place.values(), Values(32, 0));
  EXPECT_EQ(packed.values(), Values(32, 0));
}

}  // namespace
}  // namespace halmoe::test
