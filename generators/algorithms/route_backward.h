// The router's backward pass: from the gradient of each token's weights to that of its logits.
#pragma once

#include "generators/algorithms/scoring.h"

namespace halmoe::algorithms {

struct RouteBackwardParameters {
  Expr experts, top_k;
  Expr is_softmax, renormalize, scale;
  /// Whether the picks are added to `out` in a second step. Otherwise every expert looks for itself
  /// among them, which takes k times the work, but one pass.
  bool adds_picks = false;
};

struct RouteBackward {
  Var expert{"expert"}, token{"token"};
  RDom rank;
  Scorer scorer;
  Func picked{"picked"};    ///< The sums of the picked scores, and of each times its gradient.
  Func summary{"summary"};  ///< What divides a token's terms, and the two of `picked`.
  Func score_gradient{"score_gradient"};
  Func out{"logit_gradient"};
};

/// logits(expert, token); ids and grad are (rank, token). A bad id, which only a device
/// lets through, is skipped.
inline RouteBackward route_backward(const Func& logits, const Func& ids, const Func& grad,
                                    const RouteBackwardParameters& p) {
  RouteBackward s;
  const Var& token = s.token;
  s.scorer.define(s.expert, token, p.experts, p.is_softmax,
                  [&](const Expr& expert) { return logits(expert, token); });
  const Func& terms = s.scorer.terms;
  const Expr sum_of_terms = select(p.is_softmax, s.scorer.total(token), 1.0f);

  s.rank = RDom(0, p.top_k, "rank");
  const Expr id = ids(s.rank, token);
  s.rank.where(id >= 0 && id < p.experts);
  const Expr picked_id = unsafe_promise_clamped(id, 0, p.experts - 1);
  const Expr picked_score = terms(picked_id, token) / sum_of_terms;
  s.picked(token) = {0.0f, 0.0f};
  s.picked(token) = {s.picked(token)[0] + picked_score,
                     s.picked(token)[1] + picked_score * grad(s.rank, token)};
  s.summary(token) = {sum_of_terms, s.picked(token)[0], s.picked(token)[1]};
  const Expr total = s.summary(token)[0];
  const Expr divisor = s.summary(token)[1] + 1e-20f;
  const Expr weighted = s.summary(token)[2];

  // A picked score's gradient is (grad - mean) * gain.
  const Expr mean = select(p.renormalize, weighted / divisor, 0.0f);
  const Expr gain = select(p.renormalize, p.scale / divisor, p.scale);
  // The sum of score * (grad - mean) over the picks, in a form that does not cancel.
  const Expr shared = select(p.renormalize, mean * 1e-20f, weighted);
  if (p.adds_picks) {
    s.out(s.expert, token) =
        terms(s.expert, token) * (gain * select(p.is_softmax, -shared / total, 0.0f));
    const Expr pick = terms(picked_id, token) / total;
    s.out(picked_id, token) +=
        pick * gain * (grad(s.rank, token) - mean) * select(p.is_softmax, 1.0f, 1.0f - pick);
    return s;
  }

  s.score_gradient(s.expert, token) = 0.0f;
  s.score_gradient(s.expert, token) += select(id == s.expert, grad(s.rank, token) - mean, 0.0f);
  const Expr own = s.score_gradient(s.expert, token);
  const Expr own_score = terms(s.expert, token) / total;
  s.out(s.expert, token) =
      own_score * gain * select(p.is_softmax, own - shared, own * (1.0f - own_score));
  return s;
}

}  // namespace halmoe::algorithms
