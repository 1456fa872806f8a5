#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/core/arguments/gradient_outputs.h"
#include "runtime/src/cpu/layer/backward.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/ops/adapted_experts.h"
#include "runtime/src/ops/experts_state.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("moe_backward").tiled();

/// `check_apart(name, gradient)` throws if a gradient overlaps the layer's weights.
void check_backward_batch(const Checker& check, const LayerSpec& spec, int input_matrices,
                          const BackwardBatch& batch, const auto& check_apart) {
  const MoeGradients& out = batch.out;
  check_tokens(check, spec, batch.x, batch.expert_ids, batch.weights);
  check_pre_activations(check, spec, batch.expert_ids, batch.pre_activations);
  check.floats("grad", batch.grad);
  check.shape("grad", batch.grad.shape(), batch.x.shape(), "[T, D]");

  const Dims matrix_shape{spec.experts, spec.projected_width() / input_matrices, spec.model_width};
  check_gradient_outputs(
      check,
      {{"out.x", out.x, batch.x.shape()},
       {"out.weights", out.weights, batch.weights.shape()},
       {"out.gate_up", out.gate_up, matrix_shape},
       {"out.down", out.down, {spec.experts, spec.model_width, spec.expert_width}},
       {"out.up", out.up, matrix_shape},
       {"out.gate_up_bias", out.gate_up_bias, {spec.experts, spec.projected_width()}},
       {"out.down_bias", out.down_bias, {spec.experts, spec.model_width}}},
      [&](Name name, const ConstTensor& gradient, const Dims& shape) {
        check.output(name, gradient, gradient.dtype(), shape,
                     {{"x", batch.x},
                      {"expert_ids", batch.expert_ids},
                      {"weights", batch.weights},
                      {"pre_activations", batch.pre_activations},
                      {"grad", batch.grad}});
        check_apart(name, gradient);
      });
  if (!check.is_cuda()) check_expert_ids(check, batch.expert_ids, spec.experts);
}

}  // namespace

void moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                  const ConstTensor& pre_activations, const ConstTensor& grad,
                  const MoeGradients& out, const ExpertsOptions& options) {
  adapted_moe_backward(context, x, expert_ids, weights, gate_up, down, pre_activations, grad, out,
                       options, {});
}

void internal::adapted_moe_backward(Context& context, const ConstTensor& x,
                                    const ConstTensor& expert_ids, const ConstTensor& weights,
                                    const Weights& gate_up, const Weights& down,
                                    const ConstTensor& pre_activations, const ConstTensor& grad,
                                    const MoeGradients& out, const ExpertsOptions& options,
                                    const Adapters& adapters) {
  const Checker check = kCheck.beside(x);
  const WeightsInPlace layer(check, gate_up, down, options);
  if (out.gate_up) layer.input(0).require_floats(check, kNoGradientOfItsOwn);
  if (out.up && options.up) layer.input(1).require_floats(check, kNoGradientOfItsOwn);
  if (out.down) layer.down().require_floats(check, kNoGradientOfItsOwn);
  check.require(!out.up || options.up, "out.up is given, but up is not");
  check.require(!out.gate_up_bias || options.gate_up_bias,
                "out.gate_up_bias is given, but gate_up_bias is not");
  check.require(!out.down_bias || options.down_bias,
                "out.down_bias is given, but down_bias is not");
  const BackwardBatch batch{x, expert_ids, weights, pre_activations, grad, out};
  check_backward_batch(
      check, layer.spec(), layer.input_matrices(), batch,
      [&](Name name, const ConstTensor& gradient) { layer.check_apart(check, name, gradient); });
  check_adapters(check, layer, adapters);
  Call call(context, check);
  if (check.is_cuda() && !layer.is_floats())
    return cuda::moe_backward_on_frozen(call, layer, batch);
  if (check.is_cuda()) return cuda::moe_backward(call, layer, batch);
  layer.check_suits(call);
  cpu::backward(call, cpu::LayerOperands::of(layer), batch, adapters);
}

void moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Experts& experts,
                  const ConstTensor& pre_activations, const ConstTensor& grad,
                  const MoeGradients& out) {
  AdaptedExperts{experts}.backward(context, x, expert_ids, weights, pre_activations, grad, out);
}

void AdaptedExperts::backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                              const ConstTensor& weights, const ConstTensor& pre_activations,
                              const ConstTensor& grad, const MoeGradients& out) const {
  kCheck.require(!out.gate_up && !out.up && !out.down && !out.gate_up_bias && !out.down_bias,
                 "an Experts is frozen, so out may hold only x and weights");
  const BackwardBatch batch{x, expert_ids, weights, pre_activations, grad, out};
  const auto& layer = *Access::state(experts);
  const Checker check = kCheck.on(experts.device());
  check_backward_batch(check, layer.spec, 1, batch, [](Name, const ConstTensor&) {});
  check_adapters(check, layer.spec, adapters);
  Call call(context, check);
  if (!layer.on_host) return cuda::moe_backward(call, *layer.on_device, batch, adapters);
  layer.on_host->check_suits(call);
  cpu::backward(call, layer.on_host->operands(), batch, adapters);
}

}  // namespace halmoe
