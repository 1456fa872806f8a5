// Gradients are checked against central differences of the float64 references.

#include <numeric>

#include "tests/cpp/layer_case.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Backward);

double dot(const Array& a, const Array& b) {
  const Values left = a.values();
  return std::inner_product(left.begin(), left.end(), b.values().begin(), 0.0);
}

/// Along a random direction from `at`, `loss` changes as `gradient` says.
void expect_slope(Random& random, const Array& at, const Array& gradient,
                  const std::function<double(const Array&)>& loss) {
  constexpr double kStep = 1e-7;
  const Array direction = Array::random(random, f64, at.shape());
  const auto loss_at = [&](double distance) {
    const Array moved(f64, at.shape());
    for (int64_t i = 0; i < at.size(); ++i) moved.set(i, at[i] + distance * direction[i]);
    return loss(moved);
  };
  EXPECT_NEAR(dot(gradient, direction), (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep),
              2e-5 * std::sqrt(dot(gradient, gradient)));
}

struct BackwardCase {
  Array ids;
  Array grad;
  Array saved;
  /// x, weights, gate_up, down, gate_up_bias and down_bias.
  std::vector<Array> inputs;
  Gating gating;
  Activation activation = Activation::silu;

  BackwardCase(Random& random, const LayerCase& c)
      : ids(c.ids),
        grad(Array::random(random, c.x.dtype(), c.x.shape())),
        saved(f32, {ids.size(), c.gate_up.shape()[1]}),
        inputs{c.x,
               c.weights,
               c.gate_up,
               c.down,
               Array::random(random, f32, {c.down.shape()[0], c.gate_up.shape()[1]}),
               Array::random(random, f32, {c.down.shape()[0], c.down.shape()[1]})},
        gating(c.options.gating) {
    ids.set(1, -1);
  }

  template <class Options>
  [[nodiscard]] Options options_of(const std::vector<Array>& in) const {
    return {.gate_up_bias = in[4], .down_bias = in[5], .gating = gating, .activation = activation};
  }

  void forward(Context& context, const Array& out) const {
    auto options = options_of<MoeOptions>(inputs);
    options.pre_activations = saved;
    moe(context, inputs[0], ids, inputs[1], inputs[2], inputs[3], out, options);
  }

  void backward(Context& context, const MoeGradients& out) const {
    moe_backward(context, inputs[0], ids, inputs[1], inputs[2], inputs[3], saved, grad, out,
                 options_of<ExpertsOptions>(inputs));
  }

  std::vector<Array> gradients(Context& context, Layout layout = Layout::contiguous) const {
    forward(context, {inputs[0].dtype(), grad.shape()});
    std::vector<Array> g = inputs;
    for (Array& array : g) array = in_layout({f32, array.shape()}, layout);
    backward(context, {g[0], g[1], g[2], g[3], std::nullopt, g[4], g[5]});
    return g;
  }

  void expect_slopes(Random& random, const std::vector<Array>& g) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      SCOPED_TRACE(i);
      expect_slope(random, inputs[i], g[i], [&](const Array& moved) {
        std::vector<Array> in = inputs;
        in[i] = moved;
        return dot(grad,
                   reference::moe(in[0], ids, in[1], in[2], in[3], options_of<MoeOptions>(in)));
      });
    }
  }
};

TEST_P(Backward, MoeFollowsTheReferenceForEveryActivationAndGating) {
  for (const Gating gating : {Gating::concat, Gating::interleaved, Gating::none}) {
    BackwardCase c(random, {random, {5, 13, 21, 4, 2, f32, bf16, gating}});
    for (int kind = 0; kind < (gating == Gating::none ? 5 : 6); ++kind) {
      c.activation = static_cast<Activation>(kind);
      c.expect_slopes(random, c.gradients(context));
    }
  }
}

TEST_P(Backward, MoeTakesAnyStridesAndWritesEveryElement) {
  for (const Layout layout : kLayouts) {
    BackwardCase c(random, {random, {9, 20, 7, 3, 2, f16, f32}});
    for (Array& input : c.inputs) input = in_layout(input, layout);
    for (Array* array : {&c.ids, &c.grad, &c.saved}) *array = in_layout(*array, layout);
    c.expect_slopes(random, c.gradients(context, layout));
    EXPECT_EQ(c.saved.entry(1).values(), Values(14, 0));
  }
}

TEST_P(Backward, MoeRefusesBadInputBeforeWriting) {
  BackwardCase c(random, {random, {4, 8, 4, 2, 2}});
  const Array x(f32, {4, 8});
  const auto call = [&](const MoeGradients& out) { return [&, out] { c.backward(context, out); }; };
  const Array both(f32, {2, 8});
  EXPECT_TRUE(fails(ErrorKind::value, "out.down has shape", call({.x = x, .down = both})));
  EXPECT_TRUE(fails(ErrorKind::value, "out.up is given", call({.x = x, .up = both})));
  EXPECT_TRUE(fails(ErrorKind::value, "out.x overlaps grad", call({.x = c.grad})));
  EXPECT_TRUE(fails(ErrorKind::value, "out.down overlaps down", call({.down = c.inputs[3]})));
  EXPECT_TRUE(fails(ErrorKind::value, "out.down_bias overlaps out.gate_up_bias",
                    call({.x = x, .gate_up_bias = both, .down_bias = both})));
  c.ids.set(7, 2);
  EXPECT_TRUE(fails(ErrorKind::index, "expert_ids[3, 1] is 2", call({.x = x})));
  c.saved = {f32, {8, 4}};
  EXPECT_TRUE(fails(ErrorKind::value, "pre_activations has shape", call({.x = x})));
  EXPECT_TRUE(fails(ErrorKind::value, "pre_activations has shape", [&] { c.forward(context, x); }));
  EXPECT_TRUE(is_untouched(x));
}

TEST_P(Backward, MoeWritesNothingIfAnyAllocationFails) {
  const BackwardCase c(random, {random, {4, 8, 4, 2, 2}});
  c.forward(context, {f32, {4, 8}});
  const Array x = in_layout({f32, {4, 8}}, Layout::transposed);
  const Array down(f32, {2, 8, 4});
  int allowance = 0;
  const Allocator allocator{.allocate = [&](std::size_t bytes, std::size_t alignment) -> void* {
                              if (allowance-- <= 0) return nullptr;
                              return std::aligned_alloc(alignment,
                                                        (bytes / alignment + 1) * alignment);
                            },
                            .deallocate = [](void* memory, std::size_t) { std::free(memory); }};
  Context scarce({.num_threads = 1, .allocator = allocator, .max_isa = GetParam()});
  const auto call = [&] { c.backward(scarce, {.x = x, .down = down}); };
  int failures = 0;
  for (allowance = 0; fails(ErrorKind::memory, "moe_backward", call); allowance = 1) {
    ASSERT_TRUE(is_untouched(x) && is_untouched(down));
    ASSERT_LT(++failures, 100);
  }
  EXPECT_GT(failures, 5);
  allowance = 0;
  EXPECT_NO_THROW(call());
}

TEST(BackwardWorkspace, DoesNotGrowWithTheAssignments) {
  // Every token is the same one. Five million assignments take several runs of experts.
  constexpr int64_t kTokens = 80'000;
  constexpr int64_t kSlots = 64;
  Random random(0);
  Context context;
  BackwardCase c(random, {random, {1, 8, 8, kSlots, kSlots}});
  const Array saved = Array::random(random, f32, {1, 16});
  const auto gradients = [&](int64_t tokens) {
    const auto repeated = [&](const Array& row) { return row.slice(0, 0, tokens, 0); };
    Array weights(f32, {tokens, kSlots});
    for (int64_t token = 0; token < tokens; ++token) {
      std::memcpy(weights.entry(token).data(), c.inputs[1].data(), kSlots * sizeof(float));
    }
    std::array out{Array(f32, {tokens, 8}), Array(f32, weights.shape())};
    moe_backward(context, repeated(c.inputs[0]), repeated(c.ids), weights, c.inputs[2], c.inputs[3],
                 saved.slice(0, 0, tokens * kSlots, 0), repeated(c.grad), {out[0], out[1]});
    return out;
  };
  const auto alone = gradients(1);
  const auto many = gradients(kTokens);
  for (const int64_t token : {int64_t{0}, kTokens / 2, kTokens - 1}) {
    EXPECT_TRUE(is_close(many[0].slice(0, token, 1), alone[0], 1e-5));
    EXPECT_TRUE(is_close(many[1].slice(0, token, 1), alone[1], 1e-5));
  }
  const std::size_t for_threads = std::size_t{2} * context.num_threads();
  EXPECT_LT(context.workspace_bytes() >> 20, 140 + for_threads);
}

TEST_P(Backward, RouteFollowsTheReference) {
  for (const Scoring scoring : {Scoring::softmax, Scoring::sigmoid}) {
    for (const Layout layout : kLayouts) {
      const bool renormalize = layout < Layout::transposed;
      const RouteOptions options{.scoring = scoring, .renormalize = renormalize, .scale = 1.5f};
      const Array logits = in_layout(Array::random(random, f32, {6, 37}, 3), layout);
      const Array grad = in_layout(Array::random(random, bf16, {6, 3}), layout);
      const Array out = in_layout({f32, logits.shape()}, layout);
      const Array ids(i16, grad.shape(), reference::route(logits, 3, options).expert_ids.values());
      route_backward(context, logits, ids, grad, out, options);
      expect_slope(random, logits, out, [&](const Array& moved) {
        return dot(grad, reference::route(moved, 3, options).weights);
      });
    }
  }
  const Array out(f32, {1, 2});
  EXPECT_TRUE(fails(ErrorKind::index, "expert_ids[0, 0] is -1", [&] {
    route_backward(context, Array(f32, {1, 2}), Array(i8, {1, 1}), Array(f32, {1, 1}), out);
  }));
  EXPECT_TRUE(is_untouched(out));
}

}  // namespace
}  // namespace halmoe::test
