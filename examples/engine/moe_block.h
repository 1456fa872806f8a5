// An MoE block with a shared expert. It copies no weight, and owns all its activations.
#pragma once

#include <halmoe/halmoe.h>

#include <cstdint>
#include <vector>

#include "checkpoint.h"

namespace engine {

inline constexpr int kWidth = 256;
inline constexpr int kExpertWidth = 128;
inline constexpr int kExperts = 16;
inline constexpr int kTopK = 4;
inline constexpr int kParameters = (3 * kExpertWidth * (kExperts + 1) + kExperts) * kWidth;

/// One matrix for each expert and projection, as safetensors files hold them.
struct Projections {
  halmoe::Weights gate, up, down;

  Projections(Checkpoint& file, int experts)
      : gate(file.matrices(experts, kExpertWidth, kWidth)),
        up(file.matrices(experts, kExpertWidth, kWidth)),
        down(file.matrices(experts, kWidth, kExpertWidth)) {}
};

class MoeBlock {
 public:
  MoeBlock(Checkpoint& file, std::size_t max_tokens)
      : router_(file.matrices(1, kWidth, kExperts)),
        routed_(file, kExperts),
        shared_(file, 1),
        logits_(max_tokens * kExperts),
        weights_(max_tokens * kTopK),
        shared_out_(max_tokens * kWidth),
        ids_(max_tokens * kTopK) {}

  /// `x` and `out` are float32 [tokens, kWidth].
  void operator()(halmoe::Context& context, const halmoe::ConstTensor& x,
                  const halmoe::Tensor& out) {
    using enum halmoe::DType;
    const std::int64_t tokens = x.shape()[0];
    const halmoe::Tensor logits(logits_.data(), f32, {tokens, kExperts});
    const halmoe::Tensor ids(ids_.data(), i32, {tokens, kTopK});
    const halmoe::Tensor weights(weights_.data(), f32, {tokens, kTopK});
    const halmoe::Tensor shared_out(shared_out_.data(), f32, x.shape());

    // The router is a grouped matmul with one group.
    halmoe::grouped_mm(context, x, router_, {&tokens, i64, {1}}, logits);
    halmoe::route(context, logits, kTopK, ids, weights, {.renormalize = true});

    // Strides of zero send every token to the shared expert, with a weight of one.
    const std::int32_t first = 0;
    const float one = 1;
    halmoe::moe(context, x, {&first, i32, {tokens, 1}, {0, 0}}, {&one, f32, {tokens, 1}, {0, 0}},
                shared_.gate, shared_.down, shared_out, {.up = shared_.up});

    halmoe::moe(context, x, ids, weights, routed_.gate, routed_.down, out,
                {.up = routed_.up, .addend = shared_out});
  }

 private:
  halmoe::Weights router_;
  Projections routed_, shared_;
  std::vector<float> logits_, weights_, shared_out_;
  std::vector<std::int32_t> ids_;
};

}  // namespace engine
