#include "runtime/src/layer/forward.h"

namespace halmoe {

void moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
         const ConstTensor& weights, const Weights& gate_up, const Weights& down, const Tensor& out,
         const MoeOptions& options) {
  constexpr internal::Checker kCheck("moe");
  const ExpertsOptions layer_options{.up = options.up,
                                     .gate_up_bias = options.gate_up_bias,
                                     .down_bias = options.down_bias,
                                     .gating = options.gating,
                                     .activation = options.activation,
                                     .alpha = options.alpha,
                                     .limit = options.limit};
  const internal::WeightsInPlace layer(kCheck, gate_up, down, layer_options);
  internal::Call call(context, kCheck);
  forward(call, layer, {x, expert_ids, weights, options.addend, out, options.pre_activations});
}

}  // namespace halmoe
