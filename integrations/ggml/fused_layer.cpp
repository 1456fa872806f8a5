#include "integrations/ggml/fused_layer.h"

#include <algorithm>
#include <cstring>

#include "ggml-backend.h"
#include "halmoe/layer.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

/// `moe` takes the biases of gate and up side by side. Only the experts in use are fetched, since
/// for one token all of them would take as long as the layer.
ConstTensor join_biases(const Projection& gate, const Projection& up, std::vector<float>& joined) {
  const std::int64_t width = gate.bias->ne[0];
  const std::int64_t experts = gate.bias->ne[1];
  joined.resize(std::max<std::size_t>(joined.size(), experts * 2 * width));
  const ConstTensor ids = view_of(gate.ids(), {1, 0});
  std::vector<bool> is_fetched(experts);
  for (std::int64_t token = 0; token < ids.shape()[0]; ++token) {
    for (std::int64_t slot = 0; slot < ids.shape()[1]; ++slot) {
      const std::int32_t expert = static_cast<const std::int32_t*>(
          ids.data())[token * ids.strides()[0] + slot * ids.strides()[1]];
      if (expert < 0 || expert >= experts || is_fetched[expert]) continue;
      is_fetched[expert] = true;
      const std::size_t bytes = width * sizeof(float);
      ggml_backend_tensor_get(gate.bias, &joined[2 * expert * width], expert * bytes, bytes);
      ggml_backend_tensor_get(up.bias, &joined[(2 * expert + 1) * width], expert * bytes, bytes);
    }
  }
  return {joined.data(), DType::f32, {experts, 2 * width}};
}

bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
  const auto start = [](const ggml_tensor* t) { return reinterpret_cast<std::uintptr_t>(t->data); };
  return a->data != nullptr && b->data != nullptr && start(a) < start(b) + ggml_nbytes(b) &&
         start(b) < start(a) + ggml_nbytes(a);
}

ConstTensor routing_weights_of(const Layer& layer, const Dims& shape) {
  if (layer.routing_weights != nullptr) return view_of(layer.routing_weights, {2, 1});
  static constexpr float kOne = 1;
  return {&kOne, DType::f32, shape, {0, 0}};
}

}  // namespace

std::vector<const ggml_tensor*> inputs_of(const Layer& layer) {
  std::vector inputs{layer.gate_up.input(), layer.gate_up.ids(), layer.routing_weights};
  for (const Projection& part : {layer.gate_up, layer.up.value_or(layer.gate_up), layer.down})
    inputs.insert(inputs.end(), {part.matrices(), part.bias});
  std::erase_if(inputs, [](const ggml_tensor* input) {
    return input == nullptr ||
           (input->buffer != nullptr &&
            ggml_backend_buffer_get_usage(input->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  });
  return inputs;
}

void run_layer(Context& context, const Layer& layer, LayerWorkspace& workspace) {
  MoeOptions options{.gating = layer.gating,
                     .activation = layer.activation,
                     .alpha = layer.alpha,
                     .limit = layer.limit,
                     .precision = Precision::int8};
  if (layer.up) options.up = weights_of(layer.up->matrices());
  if (layer.gate_up.bias != nullptr) {
    options.gate_up_bias = layer.up ? join_biases(layer.gate_up, *layer.up, workspace.joined_biases)
                                    : view_of(layer.gate_up.bias, {1, 0});
  }
  if (layer.down.bias != nullptr) options.down_bias = view_of(layer.down.bias, {1, 0});

  // Before API 3, a back end cannot ask ggml's allocator to keep the result apart from the inputs.
  const bool lies_on_input = std::ranges::any_of(
      inputs_of(layer), [&](const ggml_tensor* input) { return overlap(input, layer.out); });
  Tensor out = view_of(layer.out, {1, 0});
  if (lies_on_input) {
    workspace.out.resize(std::max<std::size_t>(workspace.out.size(), ggml_nelements(layer.out)));
    out = Tensor(workspace.out.data(), DType::f32, out.shape());
  }

  const ConstTensor ids = view_of(layer.gate_up.ids(), {1, 0});
  moe(context, view_of(layer.gate_up.input(), {2, 0}), ids, routing_weights_of(layer, ids.shape()),
      weights_of(layer.gate_up.matrices()), weights_of(layer.down.matrices()), out, options);
  if (lies_on_input) std::memcpy(layer.out->data, out.data(), ggml_nbytes(layer.out));
}

}  // namespace halmoe::ggml
