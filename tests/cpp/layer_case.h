// A random layer and batch, and the three ways to run them.
#pragma once

#include "tests/cpp/support.h"
#include "tests/reference/layer.h"

namespace halmoe::test {

struct LayerSizes {
  int64_t tokens;
  int64_t model_width;
  int64_t expert_width;
  int64_t experts;
  int64_t top_k;
  DType x_type = f32;
  DType weight_type = f32;
  Gating gating = Gating::concat;
  double skew = 0;
};

struct LayerCase {
  Array x;
  Array ids;
  Array weights;
  Array gate_up;
  Array down;
  MoeOptions options;

  LayerCase(Random& random, const LayerSizes& s)
      : x(Array::random(random, s.x_type, {s.tokens, s.model_width})),
        ids(reference::random_expert_ids(random, s.tokens, s.top_k, s.experts, s.skew)),
        weights(Array::random(random, s.x_type, ids.shape())),
        gate_up(Array::random(
            random, s.weight_type,
            {s.experts, s.expert_width * (s.gating == Gating::none ? 1 : 2), s.model_width},
            5 / std::sqrt(s.model_width + 1))),
        down(Array::random(random, s.weight_type, {s.experts, s.model_width, s.expert_width},
                           1 / std::sqrt(s.expert_width + 1))),
        options{.gating = s.gating} {}

  [[nodiscard]] Array expected() const {
    return reference::moe(x, ids, weights, gate_up, down, options);
  }

  Array in_place(Context& context, Layout layout = Layout::contiguous) const {
    Array out = in_layout({x.dtype(), x.shape()}, layout);
    moe(context, x, ids, weights, gate_up, down, out, options);
    return out;
  }

  [[nodiscard]] ExpertsOptions packing_options() const {
    return {options.up,         options.gate_up_bias, options.down_bias, options.gating,
            options.activation, options.alpha,        options.limit,     options.precision};
  }

  Experts pack(Context& context) const { return {context, gate_up, down, packing_options()}; }

  Array packed(Context& context, Layout layout = Layout::contiguous) const {
    Array out = in_layout({x.dtype(), x.shape()}, layout);
    pack(context)(context, x, ids, weights, out, {options.addend});
    return out;
  }

  void expect_reference(Context& context, Layout layout = Layout::contiguous) const {
    const Array wanted = expected();
    const double slack = may_round(context, x.dtype(), options.precision) ? kRoundingSlack : 1e-5;
    EXPECT_TRUE(is_close(in_place(context, layout), wanted, slack));
    EXPECT_TRUE(is_close(packed(context, layout), wanted, slack));
  }
};

}  // namespace halmoe::test
