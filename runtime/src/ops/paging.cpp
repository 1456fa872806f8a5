#include "runtime/src/ops/paging.h"

#include "runtime/src/cuda/packed/paging.h"
#include "runtime/src/ops/experts_state.h"

namespace halmoe::internal {
namespace {

constexpr Checker kCheck("Experts");

const cuda::PackedLayer& layer_on(Device device, const Experts& experts) {
  const auto& layer = Access::state(experts)->on_device;
  kCheck.require(layer && experts.device() == device, "the layer is not on the call's CUDA device");
  return *layer;
}

}  // namespace

void fetch_early(Context& context, const Experts& experts, const ConstTensor& expert_ids,
                 void* yields_to) {
  const cuda::PackedLayer& layer = layer_on(expert_ids.device(), experts);
  kCheck.require(expert_ids.dtype() == DType::i32 || expert_ids.dtype() == DType::i64,
                 "expert_ids must be int32 or int64");
  Call call(context, kCheck.on(experts.device()));
  cuda::fetch_early(call, layer, expert_ids, yields_to);
}

void in_turn(Context& context, std::span<const Experts> layers,
             const std::function<void()>& launch) {
  if (layers.empty()) return launch();
  const Device device = layers.front().device();
  std::vector<const cuda::PackedLayer*> on_device;
  for (const Experts& experts : layers) on_device.push_back(&layer_on(device, experts));
  Call call(context, kCheck.on(device));
  cuda::in_turn(call, on_device, launch);
}

}  // namespace halmoe::internal
