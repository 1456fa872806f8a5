#include "tests/reference/routing.h"

#include <numeric>

#include "tests/cpp/support.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(RoutingOps);

struct Case {
  int64_t tokens;
  int64_t top_k;
  int64_t width;
  DType dtype = f32;
  Layout layout = Layout::contiguous;
};

/// Checks all three operations, weighted and not.
void expect_reference(Context& context, Random& random, const Case& c, const Routing& routing,
                      const ConstTensor& indices) {
  const auto input = [&](DType dtype, const Dims& shape) {
    return in_layout(Array::random(random, dtype, shape), c.layout);
  };
  const auto output = [&](DType dtype, const Dims& shape) {
    return in_layout({dtype, shape}, c.layout);
  };
  const Array x = input(c.dtype, {c.tokens, c.width});
  const Array routed = input(c.dtype, {indices.shape()[0], c.width});
  const Values assignments = reference::values_of(indices);
  for (int64_t i = 0; i < routed.size(); ++i) {
    if (assignments[i / c.width] < 0) routed.set(i, kNaN);
  }
  const Array weights = random() % 2 == 0 ? input(kFloats[random() % 3], {c.tokens, c.top_k})
                                          : input(kFloats[random() % 3], {c.tokens * c.top_k});
  for (const RoutingOptions& options : {RoutingOptions{}, RoutingOptions{weights}}) {
    const Array gathered = output(c.dtype, gather_shape(x, routing));
    gather(context, x, routing, gathered, options);
    EXPECT_TRUE(is_close(gathered, reference::gather(x, indices, c.top_k, options.weights)));
    const Array summed = output(c.dtype, scatter_shape(routed, routing));
    scatter(context, routed, routing, summed, options);
    EXPECT_TRUE(
        is_close(summed, reference::scatter(routed, indices, c.tokens, c.top_k, options.weights)));
  }
  const Array gradient = output(f32, scatter_wgrad_shape(routing));
  scatter_wgrad(context, routed, x, routing, gradient);
  EXPECT_TRUE(is_close(gradient, reference::scatter_wgrad(routed, x, indices, c.top_k), 1e-5));
}

void expect_reference_permuted(Context& context, Random& random, const Case& c) {
  Values order(c.tokens * c.top_k);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  const Array indices = in_layout({i64, {std::ssize(order)}, order}, c.layout);
  expect_reference(context, random, c, {indices, c.top_k}, indices);
}

TEST_P(RoutingOps, MatchTheReferenceAtAnyWidth) {
  for (const DType dtype : kFloats) {
    for (const int64_t width : {0, 1, 2, 3, 17, 64, 131, 1536, 4097, 20483}) {
      for (const int64_t top_k : {1, 4}) {
        expect_reference_permuted(context, random, {5, top_k, width, dtype});
      }
    }
  }
}

TEST_P(RoutingOps, MatchTheReferenceOnManyTokens) {
  for (const auto& [c, experts] :
       std::vector<std::pair<Case, int64_t>>{{{4, 1, 2}, 4},
                                             {{1024, 2, 4, f16}, 64},
                                             {{1024, 2, 1536, bf16}, 128},
                                             {{16384, 4, 12}, 128}}) {
    const Plan sorted =
        plan(context, reference::random_expert_ids(random, c.tokens, c.top_k, experts), experts);
    expect_reference(context, random, c, sorted, sorted.indices());
  }
}

TEST_P(RoutingOps, FollowPaddedAndCapacityPlansUnderSkew) {
  const std::vector<PlanOptions> variants{{}, {.pad_to = 4}, {.capacity = 3}, {.capacity = 0}};
  for (const PlanOptions& options : variants) {
    for (const Case& c : {Case{40, 3, 70, bf16}, Case{9, 2, 5}, Case{0, 2, 8}, Case{3, 0, 8}}) {
      const Array ids = reference::random_expert_ids(random, c.tokens, c.top_k, 8, 2);
      for (int64_t a = 0; a < ids.size(); a += 7) ids.set(a, -1);
      const Plan sorted = plan(context, ids, 8, options);
      expect_reference(context, random, c, sorted, sorted.indices());
    }
  }
}

TEST_P(RoutingOps, TakeAnyStrides) {
  for (const Layout layout : kLayouts) {
    for (const DType dtype : kFloats)
      expect_reference_permuted(context, random, {7, 2, 45, dtype, layout});
  }
}

TEST_P(RoutingOps, TakeAFlatPlanWithTopK) {
  const Plan sorted = plan(context, Array(i32, {6}, {1, 0, 1, 2, 0, 1}), 3);
  expect_reference(context, random, {3, 2, 5}, {sorted, 2}, sorted.indices());
}

TEST_P(RoutingOps, IgnoreTheWeightOfAnUnusedSlot) {
  const Plan sorted = plan(context, Array(i32, {1, 2}, {0, -1}), 1);
  const Array routed(f32, {2, 1}, {3, kNaN});
  const Array out(f32, {1, 1});
  scatter(context, routed, sorted, out, {Array(f32, {2}, {1, kNaN})});
  EXPECT_EQ(out[0], 3);
  const Array gradient(f32, {2});
  scatter_wgrad(context, routed, out, sorted, gradient);
  EXPECT_EQ(gradient.values(), (Values{9, 0}));
}

TEST_P(RoutingOps, SumSlotsInOrder) {
  constexpr int64_t kTokens = 4096;
  const Array ids(i32, {kTokens, 3});
  const Array routed(f32, {3 * kTokens, 19});
  for (int64_t a = 0; a < ids.size(); ++a) ids.set(a, static_cast<double>((a + 1) % 3));
  for (int64_t i = 0; i < routed.size(); ++i)
    routed.set(i, std::array{-1e8, 1e8, 1.0}[i / 19 / kTokens]);
  const Array out(f32, {kTokens, 19});
  scatter(context, routed, plan(context, ids, 3), out);
  EXPECT_TRUE(has_same_bits(out, Array::filled(f32, out.shape(), 0)));
}

TEST_P(RoutingOps, SumHalvesInFloat32) {
  const Array out(bf16, {1, 20});
  scatter(context, Array::filled(bf16, {1000, 20}, 1),
          plan(context, Array::filled(i32, {1, 1000}, 0), 1), out);
  EXPECT_EQ(out.values(), Values(20, 1000));
}

TEST_P(RoutingOps, GiveTheRouterItsGradient) {
  for (const auto& [routed_type, grad_type] : {std::pair{f32, f32}, {bf16, f16}}) {
    const Array out(f32, {2});
    scatter_wgrad(context, Array(routed_type, {2, 2}, {1, 2, 3, 4}),
                  Array::filled(grad_type, {1, 2}, 1), {Array(u8, {2}, {1, 0}), 2}, out);
    EXPECT_EQ(out.values(), (Values{7, 3}));
  }
}

TEST_P(RoutingOps, RoundEveryHalfValueToNearestEven) {
  const Array every(u16, {1, 65536});
  for (int64_t bits = 0; bits < every.size(); ++bits) every.set(bits, static_cast<double>(bits));
  const Array first(i32, {1}, {0});
  for (const DType dtype : {f16, bf16}) {
    const Array x(dtype, every.shape());
    std::memcpy(x.data(), every.data(), 2 * every.size());
    const Array out(dtype, x.shape());
    gather(context, x, {first, 1}, out);
    EXPECT_TRUE(has_same_bits(out, x));
    for (const double weight : {1.0, 1.5, 0.375, 3.0}) {
      const Array weights(f32, {1}, {weight});
      gather(context, x, {first, 1}, out, {weights});
      const Array rounded(dtype, x.shape(), reference::gather(x, first, 1, weights).values());
      EXPECT_TRUE(is_close(Array(f32, x.shape(), out.values()), rounded, 0));
    }
    // A NaN with every bit set, which careless rounding turns into zero.
    gather(context, x, {first, 1}, out, {Array(f32, {1})});
    EXPECT_TRUE(is_close(out, Array::filled(f64, x.shape(), kNaN)));
  }
}

TEST_P(RoutingOps, ReachPast2To31Elements) {
  constexpr int64_t kRows = 524289;
  constexpr int64_t kWidth = 4096;
  const LazyMemory memory(kRows * kWidth * 2);
  const Array row = Array::random(random, bf16, {1, kWidth});
  std::memcpy(static_cast<char*>(memory.data()) + (kRows - 1) * kWidth * 2, row.data(), kWidth * 2);
  const Array ids(i32, {kRows, 1});
  ids.set(kRows - 1, 0);
  const Array out(bf16, {1, kWidth});
  gather(context, ConstTensor(memory.data(), bf16, {kRows, kWidth}),
         plan(context, ids, 1, {.capacity = 1}), out);
  EXPECT_TRUE(has_same_bits(out, row));

  const Array both(bf16, {2, kWidth});
  gather(context, ConstTensor(memory.data(), bf16, {2, kWidth}, {(kRows - 1) * kWidth, 1}),
         {Array(i32, {2}, {1, 0}), 1}, both);
  EXPECT_TRUE(has_same_bits(both.slice(0, 0, 1), row));
}

TEST_P(RoutingOps, RefuseBadArguments) {
  const Array x = Array::filled(f32, {2, 3}, 1);
  const Array good(i32, {4}, {3, 1, 0, 2});
  const Array out(f32, {4, 3});
  const auto refuses = [&](ErrorKind kind, const char* text, const Routing& routing,
                           const RoutingOptions& options = {}) {
    return fails(kind, text, [&] { gather(context, x, routing, out, options); });
  };
  using enum ErrorKind;
  EXPECT_TRUE(
      refuses(value, "indices[1] and indices[3] are both 1", {Array(i32, {4}, {3, 1, 0, 1}), 2}));
  EXPECT_TRUE(refuses(index, "gather: indices[0] is 4", {Array(i32, {4}, {4, 1, 0, 2}), 2}));
  EXPECT_TRUE(refuses(index, "indices[0] is -1", {Array(i32, {4}), 2}));
  EXPECT_TRUE(refuses(type, "indices is float32", {Array(f32, {4}), 2}));
  EXPECT_TRUE(refuses(value, "top_k is 3", {good, 3}));
  EXPECT_TRUE(refuses(value, "x has shape [2, 3], but must be [T, D] = [4, 3]", {good, 1}));
  EXPECT_TRUE(refuses(value, "weights has shape [2, 3]", {good, 2}, {x}));
  EXPECT_TRUE(refuses(value, "made for 2", {plan(context, Array(i32, {2, 2}), 1), 1}));
  EXPECT_TRUE(
      fails(type, "out is float32", [&] { gather(context, Array(f16, {2, 3}), {good, 2}, out); }));
  EXPECT_TRUE(fails(value, "out overlaps routed", [&] { scatter(context, out, {good, 1}, out); }));
  EXPECT_TRUE(fails(value, "grad has shape",
                    [&] { scatter_wgrad(context, out, out, {good, 2}, Array(f32, {4})); }));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
