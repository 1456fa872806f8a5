#include "tests/reference/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halmoe::reference {
namespace {

using Values = std::vector<double>;

/// Positions from best to worst: ties go to the lower one, and NaN ranks last.
std::vector<int64_t> ranking(const Values& values) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return values[a] > values[b] || (!std::isnan(values[a]) && std::isnan(values[b]));
  });
  return order;
}

Values scores_of(Values logits, Scoring scoring) {
  const double peak = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - peak);
  for (double& logit : logits) {
    logit =
        scoring == Scoring::softmax ? std::exp(logit - peak) / total : 1 / (1 + std::exp(-logit));
  }
  return logits;
}

std::vector<int64_t> eligible_ranking(const Values& biased, int64_t groups, int64_t top_groups,
                                      GroupRanking by) {
  const int64_t size = std::ssize(biased) / groups;
  Values group_scores;
  for (auto first = biased.begin(); first != biased.end(); first += size) {
    const Values members(first, first + size);
    const auto order = ranking(members);
    group_scores.push_back(members[order[0]] +
                           (size > 1 && by == GroupRanking::top2_sum ? members[order[1]] : 0));
  }
  auto best_groups = ranking(group_scores);
  best_groups.resize(top_groups);
  auto order = ranking(biased);
  std::erase_if(order, [&](int64_t e) { return std::ranges::count(best_groups, e / size) == 0; });
  return order;
}

/// Calls `visit(row, assignment)` for each row that is not padding.
void for_each_row(const ConstTensor& indices, const auto& visit) {
  const Values assignments = values_of(indices);
  for (int64_t row = 0; row < std::ssize(assignments); ++row) {
    if (assignments[row] >= 0) visit(row, static_cast<int64_t>(assignments[row]));
  }
}

Values weights_or_ones(const std::optional<ConstTensor>& weights, int64_t count) {
  return weights ? values_of(*weights) : Values(count, 1);
}

}  // namespace

Routed route(const Array& logits, int64_t top_k, const RouteOptions& options) {
  const int64_t tokens = logits.shape()[0];
  const Values bias = options.bias ? values_of(*options.bias) : Values(logits.shape()[1], 0);
  Routed result{{DType::i32, {tokens, top_k}}, {DType::f64, {tokens, top_k}}};
  for (int64_t token = 0; token < tokens && top_k > 0; ++token) {
    const Values scores = scores_of(logits.entry(token).values(), options.scoring);
    Values biased(scores.size());
    std::ranges::transform(scores, bias, biased.begin(), std::plus());
    const auto order = eligible_ranking(biased, options.groups.value_or(1),
                                        options.top_groups.value_or(1), options.group_ranking);
    double total = 1e-20;
    for (int64_t slot = 0; slot < top_k; ++slot) total += scores[order[slot]];
    for (int64_t slot = 0; slot < top_k; ++slot) {
      result.expert_ids.set(token * top_k + slot, static_cast<double>(order[slot]));
      result.weights.set(token * top_k + slot,
                         scores[order[slot]] / (options.renormalize ? total : 1) * options.scale);
    }
  }
  return result;
}

Array route_backward(const Array& logits, const Array& expert_ids, const Array& grad,
                     const RouteOptions& options) {
  Array out = Array::filled(DType::f64, logits.shape(), 0);
  for (int64_t token = 0; token < logits.shape()[0] && expert_ids.size() > 0; ++token) {
    const Values scores = scores_of(logits.entry(token).values(), options.scoring);
    const Values ids = expert_ids.entry(token).values();
    const Values given = grad.entry(token).values();
    double total = 1e-20;
    double weighted = 0;
    for (std::size_t slot = 0; slot < ids.size(); ++slot) {
      total += scores.at(ids[slot]);
      weighted += scores.at(ids[slot]) * given.at(slot);
    }
    Values by_score(scores.size(), 0);
    for (std::size_t slot = 0; slot < ids.size(); ++slot) {
      by_score.at(ids[slot]) += given[slot] - (options.renormalize ? weighted / total : 0);
    }
    for (double& value : by_score) value *= options.scale / (options.renormalize ? total : 1);
    const double shared = std::inner_product(scores.begin(), scores.end(), by_score.begin(), 0.0);
    for (int64_t e = 0; e < std::ssize(scores); ++e) {
      const double own = options.scoring == Scoring::softmax ? shared : scores[e] * by_score[e];
      out.entry(token).set(e, scores[e] * (by_score[e] - own));
    }
  }
  return out;
}

Planned plan(const Array& expert_ids, int64_t experts, const PlanOptions& options) {
  const Values ids = expert_ids.values();
  const int64_t pad = options.pad_to;
  Planned result;
  for (int64_t expert = 0; expert < experts; ++expert) {
    Values rows;
    for (int64_t a = 0; a < std::ssize(ids); ++a) {
      if (ids[a] == static_cast<double>(expert)) rows.push_back(static_cast<double>(a));
    }
    result.counts.push_back(static_cast<double>(rows.size()));
    rows.resize(options.capacity.value_or((std::ssize(rows) + pad - 1) / pad * pad), -1);
    result.indices.insert(result.indices.end(), rows.begin(), rows.end());
    result.offsets.push_back(static_cast<double>(result.indices.size()));
  }
  if (!options.capacity) {
    result.indices.resize((std::ssize(ids) + experts * (pad - 1)) / pad * pad, -1);
  }
  return result;
}

Array gather(const Array& x, const ConstTensor& indices, int64_t top_k,
             const std::optional<ConstTensor>& weights) {
  const int64_t width = x.shape()[1];
  const Values weight = weights_or_ones(weights, x.shape()[0] * top_k);
  const Array out = Array::filled(DType::f64, {indices.shape()[0], width}, 0);
  for_each_row(indices, [&](int64_t row, int64_t a) {
    for (int64_t d = 0; d < width; ++d) out.set(row * width + d, weight[a] * x.at({a / top_k, d}));
  });
  return out;
}

Array scatter(const Array& routed, const ConstTensor& indices, int64_t tokens, int64_t top_k,
              const std::optional<ConstTensor>& weights) {
  const int64_t width = routed.shape()[1];
  const Values weight = weights_or_ones(weights, tokens * top_k);
  Values sums(tokens * width, 0);
  for_each_row(indices, [&](int64_t row, int64_t a) {
    for (int64_t d = 0; d < width; ++d)
      sums[a / top_k * width + d] += weight[a] * routed.at({row, d});
  });
  return {DType::f64, {tokens, width}, sums};
}

Array scatter_wgrad(const Array& routed, const Array& grad, const ConstTensor& indices,
                    int64_t top_k) {
  Values dots(grad.shape()[0] * top_k, 0);
  for_each_row(indices, [&](int64_t row, int64_t a) {
    for (int64_t d = 0; d < grad.shape()[1]; ++d)
      dots[a] += routed.at({row, d}) * grad.at({a / top_k, d});
  });
  return {DType::f64, {std::ssize(dots)}, dots};
}

}  // namespace halmoe::reference
