#include "runtime/src/cuda/layer.h"
#include "runtime/src/layer/forward.h"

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
                                     .int8_activations = options.int8_activations};
  const internal::WeightsInPlace layer(check, gate_up, down, layer_options);
  internal::Call call(context, check);
  const internal::Batch batch{x, expert_ids, weights, options.addend, out, options.pre_activations};
  check.is_cuda() ? internal::cuda::moe(call, layer, batch) : forward(call, layer, batch);
}

}  // namespace halmoe
