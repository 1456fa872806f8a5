// The layer against the float64 reference, on the values of quantised weights.

#include "tests/cpp/layer_case.h"
#include "tests/cpp/quantized_case.h"

namespace halmoe::test {
namespace {

using enum QuantFormat;

constexpr std::array kPrecisions{Precision::float32, Precision::bfloat16, Precision::int8};

class OnEachIsaWithBlocks : public OnEachIsa {
 protected:
  void SetUp() override {
    OnEachIsa::SetUp();
    // Only an emulated machine lacks it. Its vector kernels would run, under AMX's looser bounds.
    if (GetParam() == Isa::amx && std::ranges::count(available_isas(), Isa::avx512) == 0)
      GTEST_SKIP() << "decoding weights for AMX takes AVX-512";
  }
};

HALMOE_SUITE_ON_EACH_ISA_OF(Quantized, OnEachIsaWithBlocks);

TEST_P(Quantized, DequantizeGivesTheExactValues) {
  for (const QuantizedKind& kind : quantized_kinds()) {
    const QuantizedCase w(random, kind, {2, 7, kind.width_from(4100)});
    const Array out(f32, w.values.shape());
    dequantize(context, w.tensor, out);
    EXPECT_EQ(out.values(), w.values.values()) << kind;
    dequantize(context, w.tensor[1], out.entry(0));
    EXPECT_EQ(out.entry(0).values(), w.values.entry(1).values()) << kind;
  }
}

TEST_P(Quantized, LayerMatchesTheDequantisedWeights) {
  for (const QuantizedKind& kind : quantized_kinds()) {
    SCOPED_TRACE(kind);
    // Two depth blocks; and where the format allows, columns that fill no whole panel.
    LayerCase c(random,
                {19, kind.width_from(1030), kind.width_from(1), 1, 1, f32, f32, Gating::none});
    const QuantizedCase gate_up(random, kind, c.gate_up.shape());
    const QuantizedCase down(random, kind, c.down.shape());
    c.gate_up = gate_up.values;
    c.down = down.values;
    const Array expected = c.expected();
    for (const Precision precision : kPrecisions) {
      c.options.precision = precision;
      const Experts experts(context, gate_up.tensor, down.tensor,
                            {.gating = Gating::none, .precision = precision});
      const double error = precision == Precision::float32 ? 1e-5 : 2e-2;
      for (const int64_t count : {3, 19}) {
        const auto some = [&](const Array& rows) { return rows.slice(0, 0, count); };
        const Array in_place(f32, some(c.x).shape());
        const Array packed(f32, some(c.x).shape());
        moe(context, some(c.x), some(c.ids), some(c.weights), gate_up.tensor, down.tensor, in_place,
            c.options);
        experts(context, some(c.x), some(c.ids), some(c.weights), packed);
        EXPECT_LT(reference::relative_error(in_place, some(expected)), error) << count;
        EXPECT_LT(reference::relative_error(packed, some(expected)), error) << count;
      }
    }
  }
}

/// In place and packed, on one token and on all of them. So few take integer products on any CPU.
void expect_layer(Context& context, const LayerCase& c, const QuantizedTensor& gate_up,
                  double slack) {
  const Array expected = c.expected();
  ExpertsOptions options = c.packing_options();
  options.batch_invariant = false;
  const Experts experts(context, gate_up, c.down, options);
  for (const int64_t count : {int64_t{1}, c.x.shape()[0]}) {
    const auto some = [&](const Array& rows) { return rows.slice(0, 0, count); };
    const Array out(f32, some(c.x).shape());
    moe(context, some(c.x), some(c.ids), some(c.weights), gate_up, c.down, out, c.options);
    EXPECT_TRUE(is_close(out, some(expected), slack)) << count << " in place";
    experts(context, some(c.x), some(c.ids), some(c.weights), out);
    EXPECT_TRUE(is_close(out, some(expected), slack)) << count << " packed";
  }
}

TEST_P(Quantized, AnExpertOfFewRowsHasRoomForThemBesideAnother) {
  // Beside AMX, the first expert's rows are staged as floats, which take twice the room.
  LayerCase c(random, {28, 2048, 32, 2, 1});
  const QuantizedCase gate_up(random, quantized_kinds().front(), c.gate_up.shape());
  c.gate_up = gate_up.values;
  c.options.precision = Precision::int8;
  for (int64_t token = 0; token < 28; ++token) c.ids.set(token, token < 24 ? 0 : 1);
  const Array out(f32, c.x.shape());
  moe(context, c.x, c.ids, c.weights, gate_up.tensor, c.down, out, c.options);
  EXPECT_LT(reference::relative_error(out, c.expected()), 2e-2);
}

TEST_P(Quantized, Int8LosesNothingButTheRoundingOfActivations) {
  for (const QuantizedKind& kind : quantized_kinds()) {
    SCOPED_TRACE(kind);
    const int64_t width = kind.width_from(1280);
    LayerCase c(random, {11, width, 5, 1, 1});
    const QuantizedCase gate_up(random, kind, c.gate_up.shape());
    c.gate_up = gate_up.values;
    c.options.precision = Precision::int8;
    // Whole multiples of a group's scale, with zeros and the largest sums among them. Unless they
    // are equal, no two neighbours add up to more than 126, which would make some CPUs round.
    for (int64_t i = 0; i < c.x.size(); ++i) {
      const int64_t column = i % width;
      double code = std::round(c.x[i] * 62);
      if (column % 16 < 2) code = column % 2 == 0 ? 127 : -64;
      if (i < width) code = 127;
      const auto group = static_cast<int>(column / 32 + i / width);
      c.x.set(i, group % 7 == 3 ? 0 : std::ldexp(code, group % 3 - 9));
    }
    const bool may_round_weights = kind.format == fp8 && may_round(context, f32, Precision::int8);
    expect_layer(context, c, gate_up.tensor, may_round_weights ? kRoundingSlack : 1e-5);
  }
}

TEST_P(Quantized, Int8SumsHoldTheExtremeLevels) {
  for (const QuantizedKind& kind : quantized_kinds()) {
    SCOPED_TRACE(kind);
    // These bytes give every format's highest and lowest levels, and its largest group scales.
    constexpr std::array kBytes{0x00, 0x77, 0x7e, 0x7f, 0x80, 0xfe, 0xff};
    LayerCase c(random, {10, kind.width_from(256), kBytes.size(), 1, 1, f32, f32, Gating::none});
    const QuantizedCase w(random, kind, c.gate_up.shape(), kBytes);
    const Array bias = Array::filled(f32, {1, kBytes.size()}, 0.01);
    c.gate_up = w.values;
    c.options.activation = Activation::relu;
    // Otherwise every result could be zero, which would leave no tolerance.
    c.options.gate_up_bias = bias;
    c.options.precision = Precision::int8;
    for (const double value : {127.0 / 1024, -127.0 / 1024}) {
      c.x = Array::filled(f32, c.x.shape(), value);
      expect_layer(context, c, w.tensor, kRoundingSlack);
    }
  }
}

TEST_P(Quantized, EachWeightHasItsOwnFormat) {
  LayerCase c(random, {7, 256, 37, 3, 2, bf16});
  const QuantizedCase gate(random, {q4_k}, {3, 37, 256});
  const QuantizedCase up(random, {q4_0}, {3, 37, 256});
  const Array float_up = Array::random(random, f16, {3, 37, 256}, 0.1);
  const Array bias = Array::random(random, f32, {3, 74});
  const std::vector listed_up{up.tensor[0], up.tensor[1], up.tensor[2]};
  c.gate_up = gate.values;
  for (const bool is_quantized : {true, false}) {
    const Weights given = is_quantized ? Weights(listed_up) : Weights(float_up);
    const Array out(bf16, c.x.shape());
    moe(context, c.x, c.ids, c.weights, gate.tensor, c.down, out,
        {.up = given, .gate_up_bias = bias, .precision = Precision::float32});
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
  const Array ids = Array::filled(i32, {kTokens, 1}, 0);
  const Array weights = Array::filled(f32, {kTokens, 1}, 1);
  Context alone = context_with(1);
  for (const QuantizedKind& kind : quantized_kinds()) {
    const int64_t width = kind.width_from(1030);
    const int64_t hidden = kind.width_from(70);
    const Array x = Array::random(random, f32, {kTokens, width});
    const QuantizedCase gate_up(random, kind, {1, hidden, width});
    const QuantizedCase down(random, kind, {1, width, hidden});
    for (const Precision precision : kPrecisions) {
      const Experts experts(context, gate_up.tensor, down.tensor,
                            {.gating = Gating::none, .precision = precision});
      const Array all(f32, x.shape());
      experts(alone, x, ids, weights, all);
      for (int64_t count = 1; count <= 13; ++count) {
        const Array some(f32, {count, width});
        experts(context, x.slice(0, 0, count), ids.slice(0, 0, count), weights.slice(0, 0, count),
                some);
        EXPECT_EQ(std::memcmp(some.data(), all.data(), some.size() * sizeof(float)), 0)
            << kind << ", " << count << " tokens";
      }
    }
  }
}

TEST_P(Quantized, NaNStaysInItsToken) {
  for (const QuantizedKind& kind : quantized_kinds()) {
    const int64_t width = kind.width_from(40);
    const LayerCase c(random, {3, width, 8, 1, 1});
    c.x.set(width + 31, kNaN);
    const QuantizedCase gate_up(random, kind, c.gate_up.shape());
    const Array out(f32, c.x.shape());
    for (const Precision precision : kPrecisions) {
      moe(context, c.x, c.ids, c.weights, gate_up.tensor, c.down, out, {.precision = precision});
      for (int64_t i = 0; i < out.size(); ++i)
        ASSERT_EQ(std::isnan(out[i]), i / width == 1) << kind;
    }
  }
}

TEST_P(Quantized, ALargeActivationUnderZeroWeightsCostsNoPrecision) {
  constexpr int64_t kRows = 32;
  for (const QuantizedKind& kind : quantized_kinds()) {
    const int64_t width = kind.width_from(4096);
    const QuantizedCase w(random, kind, {kRows, width});
    const std::vector<double> values = w.values.values();
    const auto zero = std::ranges::find(values, 0.0);
    if (zero == values.end()) continue;  // The iq4 formats have no such level.
    const auto [row, column] = std::div(zero - values.begin(), width);
    const Array x = Array::random(random, f32, {1, width}, 0.01);
    x.set(column, 1e8);
    double expected = 0;
    double sizes = 0;
    for (int64_t i = 0; i < width; ++i) {
      expected += x[i] * values[row * width + i];
      sizes += std::abs(x[i] * values[row * width + i]);
    }
    const Array out(f32, {1, kRows});
    for (const Weights& given : {Weights(w.tensor), Weights(PackedWeights(context, w.tensor))}) {
      linear(context, x, given, out);
      EXPECT_NEAR(out[row], expected, 1e-6 * sizes) << kind;
    }
  }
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

TEST(QuantizedTensor, RefusesPlanesThatDoNotFit) {
  const Array codes(u8, {2, 4, 16});
  const Array floats(f32, {2, 4, 1});
  const Array bytes(u8, {2, 4, 1});
  using Q = QuantizedTensor;
  EXPECT_TRUE(fails(ErrorKind::value, "use from_fp8", [&] { Q(codes, fp8, codes.shape()); }));
  EXPECT_TRUE(fails(ErrorKind::type, "values is float32", [&] { Q::from_fp8(floats, floats); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "contiguous", [&] { Q::from_fp8(codes.slice(2, 0, 8, 2), floats); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "blocks of 2 x 16", [&] { Q::from_fp8(codes, floats, {{2, 16}}); }));
  EXPECT_TRUE(fails(ErrorKind::type, "scales is float32", [&] { Q::from_mxfp4(codes, floats); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "scales has shape", [&] { Q::from_nvfp4(codes, bytes, floats); }));
  EXPECT_TRUE(fails(ErrorKind::type, "scales is uint8", [&] { Q::from_int4(codes, bytes); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "zeros has shape", [&] { Q::from_int4(codes, floats, codes); }));
  EXPECT_TRUE(fails(ErrorKind::type, "codes is uint8", [&] { Q::from_int8(codes, floats); }));
  EXPECT_TRUE(
      fails(ErrorKind::value, "blocks of 1 x 24", [&] { Q::from_int4(codes, floats, {}, 24); }));
  const Q w = Q::from_int4(codes, floats);
  EXPECT_TRUE(fails(ErrorKind::index, "index is 2", [&] { static_cast<void>(w[2]); }));
  EXPECT_TRUE(fails(ErrorKind::value, "no axis to index", [&] { static_cast<void>(w[0][0]); }));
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
