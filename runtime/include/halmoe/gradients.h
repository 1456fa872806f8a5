/// @file
/// Backward passes. `gather` and `scatter` are each other's, and routing.h has `scatter_wgrad`.
#pragma once

#include <optional>

#include "halmoe/context.h"
#include "halmoe/layer.h"
#include "halmoe/linear.h"
#include "halmoe/route.h"
#include "halmoe/tensor.h"
#include "halmoe/weights.h"

namespace halmoe {

/// The gradient of grouped_mm's weights: out[e] = transpose(x[rows of e]) @ grad[rows of e], from
/// `x` [R, K] and `grad` [R, N] of one dtype, into `out` [E, K, N]. An empty group gives zeros.
void grouped_mm_wgrad(Context& context, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out);
/// The shape of `out` in grouped_mm_wgrad().
Dims grouped_mm_wgrad_shape(const ConstTensor& x, const ConstTensor& grad,
                            const ConstTensor& offsets);

/// The gradient of `logits` [T, E], into `out` of their dtype. `expert_ids` [T, k] is what `route`
/// picked with these options, and `grad` [T, k] is the gradient of its weights.
void route_backward(Context& context, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options = {});

/// Where to write the gradient of each of moe's arguments: its shape, and any of the three floats.
/// One that is not given is not computed. The addend's gradient is `grad` itself. Gradients flow
/// through quantised and packed weights, but those have none of their own.
struct MoeGradients {
  std::optional<Tensor> x;             ///< Receives the gradient of `x`.
  std::optional<Tensor> weights;       ///< Receives the gradient of `weights`.
  std::optional<Tensor> gate_up;       ///< Receives the gradient of `gate_up`.
  std::optional<Tensor> down;          ///< Receives the gradient of `down`.
  std::optional<Tensor> up;            ///< Receives the gradient of `up`.
  std::optional<Tensor> gate_up_bias;  ///< Receives the gradient of `gate_up_bias`.
  std::optional<Tensor> down_bias;     ///< Receives the gradient of `down_bias`.
};

/// The backward pass of `moe`. `pre_activations` is what that call wrote for the same arguments,
/// and `grad` [T, D] is the gradient of its result.
void moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                  const ConstTensor& pre_activations, const ConstTensor& grad,
                  const MoeGradients& out, const ExpertsOptions& options = {});

/// The backward pass of an Experts, whose call wrote `pre_activations`. Its weights and biases are
/// frozen, so `out` may hold only `x` and `weights`.
void moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Experts& experts,
                  const ConstTensor& pre_activations, const ConstTensor& grad,
                  const MoeGradients& out);

/// Where to write the gradient of each of linear's arguments. The rules of MoeGradients hold.
struct LinearGradients {
  std::optional<Tensor> x;     ///< Receives the gradient of `x`.
  std::optional<Tensor> w;     ///< Receives the gradient of `w`.
  std::optional<Tensor> bias;  ///< Receives the gradient of `bias`.
};

/// The backward pass of `linear`, where `grad` is the gradient of its result.
void linear_backward(Context& context, const ConstTensor& x, const Weights& w,
                     const ConstTensor& grad, const LinearGradients& out,
                     const LinearOptions& options = {});

}  // namespace halmoe
