// From a token's logits to its experts' scores: a softmax, or a sigmoid of each.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct Scorer {
  RDom expert;  ///< Empty for a sigmoid, which needs neither reduction.
  /// The largest logit, as an integer that orders as floats do. A maximum of integers takes a
  /// fraction of the time of one that must honour NaN, and the total keeps a NaN in any case.
  Func peak_bits{"peak_bits"};
  /// (expert, token): e^(logit - peak), or the sigmoid. A score is its term over the total.
  Func terms{"terms"};
  Func total{"total"};  ///< The sum of a softmax's terms.

  void define(const Var& index, const Var& token, const Expr& experts, const Expr& is_softmax,
              const std::function<Expr(Expr)>& logit) {
    // Its own inverse.
    const auto flip_negative = [](const Expr& bits) { return bits ^ ((bits >> 31) & 0x7fffffff); };
    expert = RDom(0, select(is_softmax, experts, 0), "expert");
    peak_bits(token) = Int(32).min();
    peak_bits(token) = max(peak_bits(token), flip_negative(reinterpret<int32_t>(logit(expert))));
    const Expr peak = reinterpret<float>(flip_negative(peak_bits(token)));
    terms(index, token) =
        select(is_softmax, exponential(logit(index) - peak), sigmoid(logit(index)));
    total(token) = 0.0f;
    total(token) += terms(expert, token);
  }
};

}  // namespace halmoe::algorithms
