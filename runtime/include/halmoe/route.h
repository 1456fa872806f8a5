// The router: from logits to each token's experts and weights.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

enum class Scoring : std::uint8_t { softmax, sigmoid };

/// What ranks a group of experts, out of their biased scores.
enum class GroupRanking : std::uint8_t {
  top2_sum,  ///< The sum of the two best, as in DeepSeek-V3.
  max,       ///< The best one, as in DeepSeek-V2.
};

struct RouteOptions {
  Scoring scoring = Scoring::softmax;
  /// Divides a token's weights by their sum plus 1e-20.
  bool renormalize = false;
  /// [E]. Joins the scores for picking, but not for the weights.
  std::optional<ConstTensor> bias;
  /// Experts form `groups` equal runs, and only the `top_groups` best are eligible.
  std::optional<std::int64_t> groups;
  std::optional<std::int64_t> top_groups;
  float scale = 1.0f;
  GroupRanking group_ranking = GroupRanking::top2_sum;
};

/// [T, top_k], the shape of both results.
Dims route_shape(const ConstTensor& logits, std::int64_t top_k);

/// Picks the `top_k` best experts for each row of `logits` [T, E], best first, into int32
/// `expert_ids` and float32 `weights`. Ties go to the lower id, and NaN ranks last.
void route(Context& context, const ConstTensor& logits, std::int64_t top_k,
           const Tensor& expert_ids, const Tensor& weights, const RouteOptions& options = {});

}  // namespace halmoe
