/// @file
/// The router: from logits to each token's experts and weights.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// How a token's logits become its experts' scores: a softmax over all, or a sigmoid of each.
enum class Scoring : std::uint8_t { softmax, sigmoid };

/// What ranks a group of experts, out of their biased scores.
enum class GroupRanking : std::uint8_t {
  top2_sum,  ///< The sum of the two best, as in DeepSeek-V3.
  max,       ///< The best one, as in DeepSeek-V2.
};

/// How route() scores, picks and weights experts.
struct RouteOptions {
  /// How logits become scores.
  Scoring scoring = Scoring::softmax;
  /// Divides a token's weights by their sum plus 1e-20.
  bool renormalize = false;
  /// A bias for each expert, [E]. It joins the scores for picking, but not for the weights.
  std::optional<ConstTensor> bias;
  /// Divides the experts into this many equal runs, of which `top_groups` are eligible.
  std::optional<std::int64_t> groups;
  /// How many of the `groups`, best first, a token may pick its experts from.
  std::optional<std::int64_t> top_groups;
  /// Multiplies the weights, last.
  float scale = 1.0f;
  /// What ranks each of the `groups`.
  GroupRanking group_ranking = GroupRanking::top2_sum;
};

/// [T, top_k], the shape of both results of route().
Dims route_shape(const ConstTensor& logits, std::int64_t top_k);

/// Picks the `top_k` best experts for each row of `logits` [T, E], best first, into int32
/// `expert_ids` and float32 `weights`. Ties go to the lower id, and NaN ranks last.
void route(Context& context, const ConstTensor& logits, std::int64_t top_k,
           const Tensor& expert_ids, const Tensor& weights, const RouteOptions& options = {});

}  // namespace halmoe
