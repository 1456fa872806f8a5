#include <array>

#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cpu/layer/backward.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("moe_backward").tiled();

void check_gradients(const WeightsInPlace& layer, const BackwardBatch& batch,
                     const ExpertsOptions& options) {
  const MoeGradients& out = batch.out;
  kCheck.require(!out.up || options.up, "out.up is given, but up is not");
  kCheck.require(!out.gate_up_bias || options.gate_up_bias,
                 "out.gate_up_bias is given, but gate_up_bias is not");
  kCheck.require(!out.down_bias || options.down_bias,
                 "out.down_bias is given, but down_bias is not");

  struct Gradient {
    const char* name;
    std::optional<ConstTensor> tensor;
    Dims shape;
  };
  const LayerSpec& spec = layer.spec();
  const Dims matrix_shape{spec.experts, spec.projected_width() / layer.input_matrices(),
                          spec.model_width};
  const std::array<Gradient, 7> all{
      {{"out.x", out.x, batch.x.shape()},
       {"out.weights", out.weights, batch.weights.shape()},
       {"out.gate_up", out.gate_up, matrix_shape},
       {"out.down", out.down, {spec.experts, spec.model_width, spec.expert_width}},
       {"out.up", out.up, matrix_shape},
       {"out.gate_up_bias", out.gate_up_bias, {spec.experts, spec.projected_width()}},
       {"out.down_bias", out.down_bias, {spec.experts, spec.model_width}}}};
  for (const Gradient& gradient : all) {
    const char* name = gradient.name;
    const std::optional<ConstTensor>& tensor = gradient.tensor;
    if (!tensor) continue;
    const ConstTensor& given = *tensor;
    kCheck.floats(name, given);
    kCheck.output(name, given, given.dtype(), gradient.shape,
                  {{"x", batch.x},
                   {"expert_ids", batch.expert_ids},
                   {"weights", batch.weights},
                   {"pre_activations", batch.pre_activations},
                   {"grad", batch.grad}});
    layer.check_apart(kCheck, name, given);
    for (const Gradient& earlier : all) {
      if (&earlier == &gradient) break;
      kCheck.apart(name, given, {earlier.name, earlier.tensor});
    }
  }
}

}  // namespace

void moe_backward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Weights& gate_up, const Weights& down,
                  const ConstTensor& pre_activations, const ConstTensor& grad,
                  const MoeGradients& out, const ExpertsOptions& options) {
  const WeightsInPlace layer(kCheck, gate_up, down, options);
  for (const WeightSet* weight : {&layer.input(0), &layer.input(1), &layer.down()}) {
    weight->refuse_quantized(kCheck, "no gradient flows to or through quantised weights");
  }
  check_tokens(kCheck, layer.spec(), x, expert_ids, weights);
  check_pre_activations(kCheck, layer.spec(), expert_ids, pre_activations);
  kCheck.floats("grad", grad);
  kCheck.shape("grad", grad.shape(), x.shape(), "[T, D]");
  const BackwardBatch batch{x, expert_ids, weights, pre_activations, grad, out};
  check_gradients(layer, batch, options);
  check_expert_ids(kCheck, expert_ids, layer.spec().experts);
  Call call(context, kCheck);
  cpu::backward(call, layer, batch);
}

}  // namespace halmoe
