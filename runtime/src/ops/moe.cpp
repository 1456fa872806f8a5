#include "runtime/src/core/arguments/adapters.h"
#include "runtime/src/cpu/layer/forward.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/cuda/packed.h"
#include "runtime/src/ops/adapted_experts.h"

namespace halmoe {

void moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
         const ConstTensor& weights, const Weights& gate_up, const Weights& down, const Tensor& out,
         const MoeOptions& options) {
  internal::adapted_moe(context, x, expert_ids, weights, gate_up, down, out, options, {});
}

void internal::adapted_moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                           const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                           const Tensor& out, const MoeOptions& options, const Adapters& adapters) {
  const auto check = Checker("moe").tiled().beside(x);
  const ExpertsOptions layer_options{.up = options.up,
                                     .gate_up_bias = options.gate_up_bias,
                                     .down_bias = options.down_bias,
                                     .gating = options.gating,
                                     .activation = options.activation,
                                     .alpha = options.alpha,
                                     .limit = options.limit,
                                     .precision = options.precision};
  const WeightsInPlace layer(check, gate_up, down, layer_options);
  Call call(context, check);
  const Batch batch{x, expert_ids, weights, options.addend, out, options.pre_activations};
  check_batch(check, layer.spec(), batch);
  check_adapters(check, layer, adapters);
  layer.check_apart(check, "out", out);
  if (batch.pre_activations) layer.check_apart(check, "pre_activations", *batch.pre_activations);
  if (check.is_cuda() && !layer.is_floats()) return cuda::moe_on_frozen(call, layer, batch);
  if (check.is_cuda()) return cuda::moe(call, layer, batch);
  layer.check_suits(call);
  cpu::forward(call, cpu::LayerOperands::of(layer), batch, adapters);
}

}  // namespace halmoe
