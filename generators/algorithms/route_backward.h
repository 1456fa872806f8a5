// The router's backward pass: from the gradient of each token's weights to that of its logits.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct RouteBackwardParameters {
  Expr experts, top_k;
  Expr is_softmax, renormalize, scale;
};

struct RouteBackward {
  Var expert{"expert"}, token{"token"};
  RDom all, rank;
  Func peak{"peak"}, total{"total"};
  Func picked{"picked"};  ///< The sums of the picked scores, and of each times its gradient.
  Func score_gradient{"score_gradient"};
  Func out{"logit_gradient"};
};

/// logits(expert, token); ids and grad are (rank, token). A bad id, which only a device
/// lets through, is skipped.
inline RouteBackward route_backward(const Func& logits, const Func& ids, const Func& grad,
                                    const RouteBackwardParameters& p) {
  RouteBackward s;
  const Var& token = s.token;
  s.all = RDom(0, select(p.is_softmax, p.experts, 0), "all");
  s.peak(token) = Float(32).min();
  s.peak(token) = at_least(s.peak(token), logits(s.all, token));
  s.total(token) = 0.0f;
  s.total(token) += exponential(logits(s.all, token) - s.peak(token));
  const auto score = [&](const Expr& expert) {
    const Expr logit = logits(expert, token);
    return select(p.is_softmax, exponential(logit - s.peak(token)) / s.total(token),
                  sigmoid(logit));
  };

  s.rank = RDom(0, p.top_k, "rank");
  const Expr id = ids(s.rank, token);
  s.rank.where(id >= 0 && id < p.experts);
  const Expr picked_score = score(unsafe_promise_clamped(id, 0, p.experts - 1));
  s.picked(token) = {0.0f, 0.0f};
  s.picked(token) = {s.picked(token)[0] + picked_score,
                     s.picked(token)[1] + picked_score * grad(s.rank, token)};

  // A picked score's gradient is (grad - mean) * gain.
  const Expr divisor = s.picked(token)[0] + 1e-20f;
  const Expr mean = select(p.renormalize, s.picked(token)[1] / divisor, 0.0f);
  const Expr gain = select(p.renormalize, p.scale / divisor, p.scale);
  s.score_gradient(s.expert, token) = 0.0f;
  s.score_gradient(s.expert, token) += select(id == s.expert, grad(s.rank, token) - mean, 0.0f);

  // The sum of score * (grad - mean) over the picks, in a form that does not cancel.
  const Expr shared = select(p.renormalize, mean * 1e-20f, s.picked(token)[1]);
  const Expr own = s.score_gradient(s.expert, token);
  s.out(s.expert, token) =
      score(s.expert) * gain * select(p.is_softmax, own - shared, own * (1.0f - score(s.expert)));
  return s;
}

}  // namespace halmoe::algorithms
