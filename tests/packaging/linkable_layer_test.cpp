// The linkable router, plan and layer, against the API and the float64 references.

#include "tests/packaging/linkable.h"
#include "tests/reference/layer.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

struct LayerSizes {
  int64_t tokens, top_k, experts, width, hidden;
};

class LayerKernels : public LinkableKernels {
 protected:
  /// One assignment has no expert, and one token has a NaN.
  void check_layer(std::size_t type, const LayerSizes& n, Activation activation) {
    const DType dtype = kFloats[type];
    const Array x = padded(dtype, {n.tokens, n.width});
    const Array ids = in_layout(
        reference::random_expert_ids(random, n.tokens, n.top_k, n.experts, 1), Layout::padded);
    if (n.tokens > 2) {
      ids.set(n.top_k, -1);
      x.set(2 * n.width, kNaN);
    }
    const Array weights = padded(f32, ids.shape());
    const auto gate_ups = in_both_orders(dtype, {n.experts, 2 * n.hidden, n.width});
    const auto downs = in_both_orders(dtype, {n.experts, n.width, n.hidden});
    for (const int order : {0, 1}) {
      const Array& gate_up = gate_ups[order];
      const Array& down = downs[1 - order];
      const Array out = in_layout(Array(dtype, x.shape()), Layout::padded);
      ASSERT_EQ(kMoe[type](View(x), View(ids), View(weights), View(gate_up), View(down),
                           static_cast<int>(activation), View(out)),
                0)
          << last_error;
      EXPECT_TRUE(is_close(
          out, reference::moe(x, ids, weights, gate_up, down, {.activation = activation})));
    }
  }
};

HALMOE_SUITE_ON_EACH_ISA_OF(LinkableLayer, LayerKernels);

TEST_P(LinkableLayer, RoutesAsTheApiDoes) {
  const Array bias = Array::random(random, f32, {24}, 0.1);
  const Array zeros = Array::filled(f32, {1}, 0).restrided({24}, {0});
  const std::vector<RouteOptions> choices{
      {},
      {.renormalize = true, .bias = bias, .scale = 2.5f},
      {.scoring = Scoring::sigmoid, .bias = bias, .groups = 4, .top_groups = 2},
      {.bias = bias, .groups = 6, .top_groups = 1, .group_ranking = GroupRanking::max}};
  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    for (const int64_t tokens : {1, 300}) {
      const Array logits = padded(kFloats[type], {tokens, 24});
      if (tokens > 1) logits.set(30, kNaN);
      for (const RouteOptions& o : choices) {
        const Array ids(i32, {tokens, 3});
        const Array weights(f32, ids.shape());
        ASSERT_EQ(
            kRoute[type](View(logits), View(o.bias.value_or(zeros)), 3, static_cast<int>(o.scoring),
                         o.renormalize, o.scale, o.groups.value_or(1), o.top_groups.value_or(1),
                         static_cast<int>(o.group_ranking), View(ids), View(weights)),
            0)
            << last_error;
        const Array api_ids(i32, ids.shape());
        const Array api_weights(f32, ids.shape());
        route(context, logits, 3, api_ids, api_weights, o);
        EXPECT_EQ(ids.values(), api_ids.values());
        EXPECT_TRUE(is_close(weights, api_weights));
      }
    }
  }
}

TEST_P(LinkableLayer, PlansAsTheReferenceDoes) {
  const Array ids = in_layout(reference::random_expert_ids(random, 37, 3, 7, 1), Layout::padded);
  ids.set(4, -1);
  for (const PlanOptions& options : {PlanOptions{}, {.pad_to = 8}, {.capacity = 10}}) {
    const reference::Planned expected = reference::plan(ids, 9, options);
    const Array offsets(i32, {9});
    const Array indices(i32, {std::ssize(expected.indices)});
    const Array rows(i32, {ids.size()});
    ASSERT_EQ(halmoe_plan(View(ids), 9, options.pad_to, options.capacity.value_or(0), View(offsets),
                          View(indices), View(rows)),
              0)
        << last_error;
    EXPECT_EQ(offsets.values(), expected.offsets);
    EXPECT_EQ(indices.values(), expected.indices);
    Values inverse(ids.size(), -1);
    for (int row = 0; row < indices.size(); ++row) {
      if (indices[row] >= 0) inverse[static_cast<int>(indices[row])] = row;
    }
    EXPECT_EQ(rows.values(), inverse);
  }
}

TEST_P(LinkableLayer, MatchesTheReference) {
  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    for (const LayerSizes& sizes : {LayerSizes{1, 1, 1, 1, 1},
                                    {1, 2, 6, 130, 70},
                                    {5, 1, 9, 17, 3},
                                    {90, 2, 3, 35, 17},
                                    {4, 2, 2, 1100, 9},
                                    {4, 2, 2, 1030, 9},
                                    {1, 2, 2, 1100, 9},
                                    {4, 2, 2, 9, 1100}}) {
      check_layer(type, sizes, Activation::silu);
    }
    using enum Activation;
    for (const Activation activation : {gelu, gelu_tanh, relu, relu2}) {
      check_layer(type, {6, 2, 3, 20, 33}, activation);
    }
  }
}

TEST_P(LinkableLayer, RefusesBadArgumentsBeforeWriting) {
  const Array x = Array::filled(f32, {2, 4}, 1);
  const Array good(i32, {2, 1}, {0, 2});
  const Array weights = Array::filled(f32, {2, 1}, 1);
  const Array gate_up = Array::filled(f32, {3, 4, 4}, 1);
  const Array down = Array::filled(f32, {3, 4, 2}, 1);
  const Array out(f32, {2, 4});
  const auto moe = [&](const Array& ids, const Array& first, int activation) {
    return kMoe[0](View(x), View(ids), View(weights), View(first), View(down), activation,
                   View(out));
  };
  const Array offsets(i32, {3});
  const Array indices(i32, {2});
  const Array rows(i32, {2});
  const auto plan = [&](const Array& ids, int pad_to, int capacity) {
    return halmoe_plan(View(ids), 3, pad_to, capacity, View(offsets), View(indices), View(rows));
  };
  for (const double id : {-2, 3}) {
    const Array bad(i32, {2, 1}, {0, id});
    EXPECT_TRUE(refused(moe(bad, gate_up, 0), out, "expert_ids at 1"));
    EXPECT_TRUE(refused(plan(bad, 1, 0), offsets, "expert_ids at 1"));
  }
  EXPECT_TRUE(refused(moe(good, gate_up, 5), out, "activation is 5"));
  EXPECT_TRUE(refused(moe(good, gate_up.slice(1, 0, 2), 0), out, "gate_up"));
  EXPECT_TRUE(refused(moe(good, in_layout(gate_up, Layout::every_other), 0), out, "stride of 1"));
  EXPECT_TRUE(refused(plan(good, 0, 0), offsets, "pad_to is 0"));
  EXPECT_TRUE(refused(plan(good, 1, 1), offsets, "but must have 3"));

  const Array ids(i32, {2, 3});
  const Array picked(f32, {2, 3});
  const auto route = [&](int scoring, int groups, int top_groups) {
    return kRoute[0](View(x), View(x.entry(0)), 3, scoring, 0, 1, groups, top_groups, 0, View(ids),
                     View(picked));
  };
  EXPECT_TRUE(refused(route(2, 1, 1), ids, "scoring is 2"));
  EXPECT_TRUE(refused(route(0, 0, 1), ids, "groups is 0"));
  EXPECT_TRUE(refused(route(0, 3, 1), ids, "groups is 3"));
  EXPECT_TRUE(refused(route(0, 2, 3), ids, "top_groups is 3"));
  EXPECT_TRUE(refused(route(0, 2, 1), ids, "top_k is 3"));
}

}  // namespace
}  // namespace halmoe::test
