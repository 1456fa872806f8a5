#include "tests/cpp/support.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Route);

reference::Routed run(Context& context, const Array& logits, int64_t top_k,
                      const RouteOptions& options = {}, Layout layout = Layout::contiguous) {
  const Dims shape = route_shape(logits, top_k);
  reference::Routed out{in_layout({i32, shape}, layout), in_layout({f32, shape}, layout)};
  route(context, logits, top_k, out.expert_ids, out.weights, options);
  return out;
}

void expect_reference(Context& context, const Array& logits, int64_t top_k,
                      const RouteOptions& options, Layout layout = Layout::contiguous) {
  const auto actual = run(context, logits, top_k, options, layout);
  const auto expected = reference::route(logits, top_k, options);
  EXPECT_TRUE(is_close(actual.expert_ids, expected.expert_ids, 0));
  EXPECT_TRUE(is_close(actual.weights, expected.weights));
}

TEST_P(Route, MatchesTheReference) {
  for (const auto& [tokens, experts, top_k] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {1, 128, 8}, {7, 5, 5}, {300, 64, 2}, {33, 257, 9}, {0, 4, 2}, {3, 4, 0}}) {
    for (const DType dtype : kFloats) {
      const Array logits = Array::random(random, dtype, {tokens, experts}, 4);
      const Array bias = Array::random(random, dtype, {experts}, 0.25);
      expect_reference(context, logits, top_k, {});
      expect_reference(context, logits, top_k, {.renormalize = true, .bias = bias});
      expect_reference(context, logits, top_k, {.scoring = Scoring::sigmoid, .scale = 2.5f});
    }
  }
}

TEST_P(Route, PicksWithinTheBestGroups) {
  const Array logits = Array::random(random, f32, {70, 64}, 3);
  const Array bias = Array::random(random, f32, {64}, 1);
  for (const auto& [groups, top_groups] :
       std::vector<std::array<int64_t, 2>>{{8, 3}, {1, 1}, {64, 7}, {32, 32}}) {
    expect_reference(context, logits, 6,
                     {Scoring::sigmoid, true, bias, groups, top_groups, /*scale=*/2.5f});
    expect_reference(
        context, logits, 6,
        {.groups = groups, .top_groups = top_groups, .group_ranking = GroupRanking::max});
  }
}

TEST_P(Route, RanksManyExpertsForFewTokens) {
  for (const auto& [experts, top_k] : std::vector<std::array<int64_t, 2>>{
           {8, 8}, {9, 9}, {16, 16}, {17, 17}, {100, 100}, {1024, 64}, {5003, 64}}) {
    expect_reference(context, Array::random(random, bf16, {2, experts}, 4), top_k, {});
  }
}

// One token and many take different kernels.
TEST_P(Route, GivesATokenTheSameBitsInAnyBatch) {
  constexpr int64_t kTokens = 40;
  for (const int64_t experts : {6, 60, 258}) {
    const Array logits = Array::random(random, f32, {kTokens, experts}, 4);
    const Array bias = Array::random(random, f32, {experts}, 0.25);
    for (const RouteOptions& options :
         {RouteOptions{}, RouteOptions{Scoring::sigmoid, true, bias, 3, 2}}) {
      const auto all = run(context, logits, 4, options);
      for (int64_t token = 0; token < kTokens; ++token) {
        const auto one =
            run(context, {f32, {1, experts}, logits.entry(token).values()}, 4, options);
        EXPECT_EQ(one.expert_ids.values(), all.expert_ids.entry(token).values());
        EXPECT_EQ(one.weights.values(), all.weights.entry(token).values());
      }
    }
  }
}

TEST_P(Route, TakesAnyStrides) {
  for (const Layout layout : kLayouts) {
    const Array bias = in_layout(Array::random(random, f32, {12}), layout);
    expect_reference(context, in_layout(Array::random(random, f32, {19, 12}), layout), 3,
                     {.bias = bias}, layout);
  }
}

TEST_P(Route, WorksThroughManyBlocksOfTokens) {
  Context one_thread = context_with(1);
  expect_reference(one_thread, Array::random(random, bf16, {900, 512}), 2, {}, Layout::transposed);
}

TEST_P(Route, GivesTiesToTheLowerId) {
  EXPECT_EQ(run(context, Array::filled(f32, {1, 4}, 0), 2).expert_ids.values(), (Values{0, 1}));
}

TEST_P(Route, KeepsBadLogitsToTheirToken) {
  for (const double bad : {kNaN, -kInfinity}) {
    const auto out = run(context, Array(f32, {2, 4}, {bad, bad, bad, bad, 0, 1, 3, 2}), 2);
    EXPECT_EQ(out.expert_ids.values(), (Values{0, 1, 2, 3}));
    EXPECT_TRUE(std::isnan(out.weights[0]));
    EXPECT_NEAR(out.weights[2], 0.643914, 1e-6);
  }
}

TEST_P(Route, RanksMaskedExpertsAndThenNaNLast) {
  const Array logits(f32, {1, 4}, {-kInfinity, 0, kNaN, 1});
  EXPECT_EQ(run(context, logits, 2, {.scoring = Scoring::sigmoid}).expert_ids.values(),
            (Values{3, 1}));
  const auto out = run(context, logits, 4, {.scoring = Scoring::sigmoid});
  EXPECT_EQ(out.expert_ids.values(), (Values{3, 1, 0, 2}));
  EXPECT_TRUE(is_close(out.weights, Array(f64, {1, 4}, {0.7310586, 0.5, 0, kNaN})));
  expect_reference(context, Array(f32, {1, 6}, {kNaN, 5, 0, 1, kNaN, kNaN}), 2,
                   {.scoring = Scoring::sigmoid, .groups = 3, .top_groups = 1});
}

TEST_P(Route, SurvivesExtremeLogits) {
  const Array logits(f32, {2, 4}, {1e10, 0, -1e10, -kInfinity, 10, -70, -80, kInfinity});
  expect_reference(context, logits, 2, {});
  expect_reference(context, logits, 3, {.scoring = Scoring::sigmoid});
}

TEST_P(Route, RefusesBadArguments) {
  const Array logits = Array::filled(f32, {2, 6}, 0);
  const auto refuses = [&](const char* text, int64_t top_k, const RouteOptions& options) {
    return fails(ErrorKind::value, text, [&] { run(context, logits, top_k, options); });
  };
  EXPECT_TRUE(refuses("route: top_k is 7, but logits has 6 experts", 7, {}));
  EXPECT_TRUE(refuses("top_k is -1", -1, {}));
  EXPECT_TRUE(refuses("bias has shape [2, 6], but must be [E] = [6]", 1, {.bias = logits}));
  EXPECT_TRUE(refuses("given together", 1, {.groups = 2}));
  EXPECT_TRUE(refuses("groups is 4", 1, {.groups = 4, .top_groups = 1}));
  EXPECT_TRUE(refuses("top_groups is 3", 1, {.groups = 2, .top_groups = 3}));
  EXPECT_TRUE(refuses("hold 3 experts", 4, {.groups = 2, .top_groups = 1}));
  EXPECT_TRUE(fails(ErrorKind::type, "logits is float64", [&] { run(context, {f64, {1, 2}}, 1); }));
}

}  // namespace
}  // namespace halmoe::test
