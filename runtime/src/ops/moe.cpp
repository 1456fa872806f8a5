#include "runtime/src/cpu/layer/forward.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/cuda/packed.h"

namespace halmoe {

void moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
         const ConstTensor& weights, const Weights& gate_up, const Weights& down, const Tensor& out,
         const MoeOptions& options) {
  const auto check = internal::Checker("moe").tiled().beside(x);
  const ExpertsOptions layer_options{.up = options.up,
                                     .gate_up_bias = options.gate_up_bias,
                                     .down_bias = options.down_bias,
                                     .gating = options.gating,
                                     .activation = options.activation,
                                     .alpha = options.alpha,
                                     .limit = options.limit,
                                     .precision = options.precision};
  const internal::WeightsInPlace layer(check, gate_up, down, layer_options);
  internal::Call call(context, check);
  const internal::Batch batch{x, expert_ids, weights, options.addend, out, options.pre_activations};
  check_batch(check, layer.spec(), batch);
  layer.check_apart(check, "out", out);
  if (batch.pre_activations) layer.check_apart(check, "pre_activations", *batch.pre_activations);
  if (check.is_cuda() && !layer.is_floats())
    return internal::cuda::moe_on_frozen(call, layer, batch);
  if (check.is_cuda()) return internal::cuda::moe(call, layer, batch);
  layer.check_suits(call);
  internal::cpu::forward(call, internal::cpu::LayerOperands::of(layer), batch);
}

}  // namespace halmoe
