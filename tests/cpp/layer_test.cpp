#include "tests/cpp/layer_case.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Layer);

constexpr std::array kActivations{Activation::silu, Activation::gelu,  Activation::gelu_tanh,
                                  Activation::relu, Activation::relu2, Activation::gpt_oss};

TEST_P(Layer, MatchesTheReferenceAtAnySize) {
  for (const LayerSizes& sizes :
       std::vector<LayerSizes>{{1, 1, 1, 1, 1},
                               {5, 3, 17, 4, 2},
                               {1, 128, 64, 16, 8, f32, bf16},
                               {70, 80, 130, 6, 3, f32, f16, Gating::concat, 2},
                               {450, 17, 5, 2, 1, f32, bf16, Gating::concat, 3},
                               {7, 20483, 3, 2, 2},
                               {7, 5, 4099, 2, 2, f32, bf16, Gating::interleaved},
                               {0, 4, 4, 2, 1},
                               {3, 0, 4, 2, 1},
                               {3, 4, 0, 2, 1},
                               {3, 4, 4, 0, 0}}) {
    LayerCase(random, sizes).expect_reference(context);
  }
}

TEST_P(Layer, MixesTheThreeFloats) {
  for (const DType x_type : kFloats) {
    for (const DType weight_type : kFloats) {
      LayerCase c(random, {11, 80, 64, 4, 2, x_type, weight_type});
      c.down = Array::random(random, kFloats[random() % 3], c.down.shape(), 0.1);
      const Array addend = Array::random(random, kFloats[random() % 3], c.x.shape());
      c.options.addend = addend;
      c.expect_reference(context);
    }
  }
}

TEST_P(Layer, HasEveryActivationAndGating) {
  for (const Gating gating : {Gating::concat, Gating::interleaved, Gating::none}) {
    LayerCase c(random, {9, 32, 75, 3, 2, f32, f32, gating});
    const Array gate_up_bias = Array::random(random, bf16, {3, c.gate_up.shape()[1]}, 4);
    const Array down_bias = Array::random(random, f16, {3, 32});
    for (const Activation activation : kActivations) {
      if (gating == Gating::none && activation == Activation::gpt_oss) continue;
      c.options = {.gating = gating, .activation = activation};
      c.expect_reference(context);
      c.options.gate_up_bias = gate_up_bias;
      c.options.down_bias = down_bias;
      if (gating != Gating::none) c.options.limit = 1.5f;
      if (activation == Activation::gpt_oss) c.options.alpha = 0.5f;
      c.expect_reference(context);
    }
  }
}

TEST_P(Layer, TakesAnyStrides) {
  for (const Layout layout : kLayouts) {
    for (const Gating gating : {Gating::concat, Gating::interleaved}) {
      LayerCase c(random, {8, 64, 80, 5, 2, bf16, bf16, gating, 2});
      for (Array* array : {&c.x, &c.ids, &c.weights, &c.gate_up, &c.down}) {
        *array = in_layout(*array, layout);
      }
      const Array bias = in_layout(Array::random(random, f32, {5, 160}), layout);
      const Array addend = in_layout(Array::random(random, f32, c.x.shape()), layout);
      c.options.gate_up_bias = bias;
      c.options.addend = addend;
      c.expect_reference(context, layout);
    }
  }
}

TEST_P(Layer, TakesSeparateGateAndUpAndListsOfMatrices) {
  const LayerCase c(random, {6, 48, 70, 3, 2, f32, bf16});
  const Array bias = Array::random(random, f32, {3, 140});
  const Array expected =
      reference::moe(c.x, c.ids, c.weights, c.gate_up, c.down, {.gate_up_bias = bias});
  const Array gate = c.gate_up.slice(1, 0, 70);
  std::vector<Array> ups;
  std::vector<Array> downs;
  for (int64_t e = 0; e < 3; ++e) {
    ups.emplace_back(f32, Dims{70, 48}, c.gate_up.slice(1, 70, 70).entry(e).values());
    downs.push_back(in_layout(c.down.entry(e), kLayouts[e]));
  }
  const Weights up(std::vector<ConstTensor>(ups.begin(), ups.end()));
  const Weights down(std::vector<ConstTensor>(downs.begin(), downs.end()));
  const Array out(f32, c.x.shape());
  moe(context, c.x, c.ids, c.weights, gate, down, out, {.up = up, .gate_up_bias = bias});
  EXPECT_TRUE(is_close(out, expected));

  const Experts experts(context, gate, down, {.up = up, .gate_up_bias = bias});
  // Experts keeps no reference to the originals.
  std::memset(c.gate_up.data(), 0xff, 2 * c.gate_up.size());
  std::memset(bias.data(), 0xff, 4 * bias.size());
  const Array packed(f32, c.x.shape());
  experts(context, c.x, c.ids, c.weights, packed);
  EXPECT_TRUE(is_close(packed, expected));
}

TEST_P(Layer, PacksWeightsFromAnyAddress) {
  for (const DType dtype : kFloats) {
    const LayerCase c(random, {6, 72, 64, 2, 2, f32, dtype});
    std::vector<std::byte> file(1 + (c.gate_up.size() + c.down.size()) * size_of(dtype));
    std::byte* next = &file[1];
    const auto unaligned = [&](const Array& weights) {
      const int64_t bytes = weights.size() * size_of(dtype);
      std::memcpy(next, weights.data(), bytes);
      return ConstTensor(std::exchange(next, next + bytes), dtype, weights.shape());
    };
    const Array out(f32, c.x.shape());
    Experts(context, unaligned(c.gate_up), unaligned(c.down))(context, c.x, c.ids, c.weights, out);
    EXPECT_TRUE(has_same_bits(out, c.packed(context)));
  }
}

TEST_P(Layer, SkipsUnusedSlotsAndRepeatsExperts) {
  LayerCase c(random, {3, 8, 8, 2, 2});
  c.ids = Array(i8, {3, 2}, {0, -1, 1, 1, -1, -1});
  c.weights = Array(f32, {3, 2}, {1, kNaN, 0.5, 2, kInfinity, kNaN});
  c.expect_reference(context);
  EXPECT_TRUE(std::isfinite(c.in_place(context)[0]));
}

TEST_P(Layer, KeepsANaNInItsToken) {
  // Under a gate, `up` carries the NaN even if the activation hides it.
  for (const Gating gating : {Gating::concat, Gating::none}) {
    for (const Activation activation : kActivations) {
      if (gating == Gating::none && activation == Activation::gpt_oss) continue;
      LayerCase c(random, {3, 20, 20, 1, 1, bf16, f32, gating});
      c.options.activation = activation;
      if (gating != Gating::none) c.options.limit = 3;
      c.x.set(25, kNaN);
      for (const Array& out : {c.in_place(context), c.packed(context)}) {
        for (int64_t i = 0; i < out.size(); ++i) EXPECT_EQ(std::isnan(out[i]), i / 20 == 1);
      }
    }
  }
}

TEST_P(Layer, ActivatesTheWholeRangeOfFloats) {
  const Values inputs{-kInfinity, -1e30, -200, -90, -20, -5, -1,  -1e-3,     -0.0,
                      1e-30,      0.3,   1,    4,   20,  90, 1e9, kInfinity, kNaN};
  for (const Activation activation : std::span(kActivations).first(5)) {
    for (const double input : inputs) {
      LayerCase c(random, {1, 1, 1, 1, 1, f32, f32, Gating::none});
      for (const Array& one : {c.weights, c.gate_up, c.down}) one.set(0, 1);
      c.x.set(0, input);
      c.options.activation = activation;
      const double expected = c.expected()[0];
      const double actual = c.in_place(context)[0];
      EXPECT_TRUE(actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
                  std::abs(actual - expected) < 1e-6 * std::max(std::abs(expected), 1.0))
          << "activation " << static_cast<int>(activation) << " of " << input << " is " << actual;
    }
  }
}

TEST_P(Layer, GivesATokenTheSameBitsInAnyBatchAndOnAnyThreads) {
  for (const DType weight_type : kFloats) {
    const LayerCase c(random, {601, 1100, 70, 4, 2, f32, weight_type});
    const Experts experts = c.pack(context);
    const Array whole = c.packed(context);
    for (const int64_t tokens : {1, 2, 3, 5, 8, 11, 16, 23, 64}) {
      Context other = context_with(tokens % 2 == 0 ? 1 : 7);
      const auto part = [&](const Array& rows) { return rows.slice(0, 100, tokens); };
      const Array out(f32, {tokens, 1100});
      experts(other, part(c.x), part(c.ids), part(c.weights), out);
      EXPECT_TRUE(has_same_bits(out, part(whole)));
    }
  }
}

TEST_P(Layer, BoundsAndReusesItsWorkspace) {
  // Every token is the same one, and routed rows alone would take 375 MiB.
  constexpr int64_t kTokens = 6000;
  const LayerCase one(random, {1, 2048, 1, 8, 8, bf16});
  LayerCase many = one;
  for (Array* rows : {&many.x, &many.ids, &many.weights}) *rows = rows->slice(0, 0, kTokens, 0);
  const Array addend = many.x;
  many.options.addend = addend;
  LayerCase alone = one;
  alone.options.addend = one.x;
  EXPECT_TRUE(has_same_bits(many.packed(context), alone.packed(context).slice(0, 0, kTokens, 0)));
  const std::size_t bytes = context.workspace_bytes();
  EXPECT_LT(bytes, std::size_t{256} << 20);
  many.packed(context);
  EXPECT_EQ(context.workspace_bytes(), bytes);
}

TEST_P(Layer, RefusesBadArguments) {
  const LayerCase good(random, {2, 4, 3, 2, 1});
  const Array out(f32, {2, 4});
  const auto refuses = [&](ErrorKind kind, const char* text, const auto& spoil) {
    LayerCase c = good;
    spoil(c);
    return fails(kind, text,
                 [&] { moe(context, c.x, c.ids, c.weights, c.gate_up, c.down, out, c.options); });
  };
  using enum ErrorKind;
  EXPECT_TRUE(refuses(index, "moe: expert_ids[1, 0] is 4294967296",
                      [](auto& c) { c.ids = Array(i64, {2, 1}, {0, 0x1p32}); }));
  EXPECT_TRUE(refuses(value, "out overlaps x", [&](auto& c) { c.x = out; }));
  EXPECT_TRUE(refuses(value, "out overlaps addend", [&](auto& c) { c.options.addend = out; }));
  EXPECT_TRUE(
      refuses(value, "out overlaps down_bias", [&](auto& c) { c.options.down_bias = out; }));
  EXPECT_TRUE(refuses(value, "x has shape [2, 5]", [](auto& c) { c.x = Array(f32, {2, 5}); }));
  EXPECT_TRUE(
      refuses(value, "weights has shape [2]", [](auto& c) { c.weights = Array(f32, {2}); }));
  EXPECT_TRUE(refuses(value, "gate_up has shape [2, 6, 4], but must be [E, H, D]",
                      [](auto& c) { c.options.gating = Gating::none; }));
  EXPECT_TRUE(
      refuses(value, "gate_up_bias has shape", [](auto& c) { c.options.gate_up_bias = c.x; }));
  EXPECT_TRUE(refuses(type, "down is float64", [](auto& c) { c.down = Array(f64, {2, 4, 3}); }));
  EXPECT_TRUE(refuses(value, "alpha belongs", [](auto& c) { c.options.alpha = 1; }));
  EXPECT_TRUE(refuses(value, "limit is -1", [](auto& c) { c.options.limit = -1; }));
  EXPECT_TRUE(refuses(value, "limit needs a gate",
                      [](auto& c) { c.options = {.gating = Gating::none, .limit = 1}; }));
  EXPECT_TRUE(refuses(value, "gating must be concat", [](auto& c) {
    c.options = {.up = c.gate_up, .gating = Gating::interleaved};
  }));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
