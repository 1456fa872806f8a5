/// @file
/// A linear layer, with one matrix of weights or with one for each expert.
#pragma once

#include <optional>

#include "halmoe/context.h"
#include "halmoe/precision.h"
#include "halmoe/tensor.h"
#include "halmoe/weights.h"

namespace halmoe {

/// The options of linear() and linear_backward().
struct LinearOptions {
  /// The experts of each token, [T, k], where T may be several axes. Id -1 gives a row of zeros.
  std::optional<ConstTensor> expert_ids;
  /// Added to the product: [N], or with ids [E, N].
  std::optional<ConstTensor> bias;
  /// How far activations may be rounded. Unset is that of packed weights, or else bfloat16 for a
  /// bfloat16 `x`, or else float32.
  std::optional<Precision> precision;
};

/// Multiplies `x` by the transpose of one matrix, or of each of a token's experts.
///
/// Without ids, out = x @ transpose(w) + bias, from `x` [..., K] and `w` [N, K] into [..., N].
///
/// With ids, out[t, j] = w[e] @ x[t] + bias[e] for e = expert_ids[t, j], from `x` [T, K] and `w`
/// [E, N, K] into [T, k, N]. `x` may also be [T, k, K], with a row for each slot.
///
/// `w` is float, quantised or packed, and `out` has the dtype of `x`. Under packed weights that
/// are `batch_invariant`, a row's result has the same bits whatever else is in the batch.
void linear(Context& context, const ConstTensor& x, const Weights& w, const Tensor& out,
            const LinearOptions& options = {});
/// The shape of `out` in linear().
Dims linear_shape(const ConstTensor& x, const Weights& w, const LinearOptions& options = {});

}  // namespace halmoe
