#include "runtime/src/core/arguments/placement.h"
#include "runtime/src/cpu/layer/forward.h"
#include "runtime/src/ops/adapted_experts.h"
#include "runtime/src/ops/experts_state.h"
#include "runtime/src/ops/lent_weights.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("Experts").tiled();

}  // namespace

Experts::Experts(Context& context, const Weights& gate_up, const Weights& down,
                 const ExpertsOptions& options) {
  WeightsInPlace source(kCheck.copying().on(WeightSet::device_of(gate_up)), gate_up, down, options);
  const Placement placement =
      placement_for(kCheck, {&source.input(0), &source.input(1), &source.down()}, options.device,
                    options.cache_slots, options.batch_invariant);
  source.set_batch_invariant(options.batch_invariant);
  Call call(context, kCheck.on(placement.device));
  source.check_suits(call);
  state_ = or_memory_error(kCheck, [&] {
    auto state = std::make_shared<State>();
    state->spec = source.spec();
    state->placement = placement;
    if (placement.is_cuda()) {
      state->on_device = cuda::pack_layer(call, source, placement);
    } else {
      state->on_host.emplace(call, source);
    }
    return state;
  });
}

void Experts::operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                         const ConstTensor& weights, const Tensor& out,
                         const ForwardOptions& options) const {
  AdaptedExperts{*this}.forward(context, x, expert_ids, weights, out, options);
}

void AdaptedExperts::forward(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                             const ConstTensor& weights, const Tensor& out,
                             const ForwardOptions& options) const {
  const Batch batch{x, expert_ids, weights, options.addend, out, options.pre_activations};
  const auto& layer = *Access::state(experts);
  const Checker check = kCheck.on(experts.device());
  Call call(context, check);
  if (layer.on_host) layer.on_host->check_suits(call);
  check_batch(check, layer.spec, batch);
  check_adapters(check, layer.spec, adapters);
  if (!layer.on_host) return cuda::moe(call, *layer.on_device, batch, adapters);
  cpu::forward(call, layer.on_host->operands(), batch, adapters);
}

int64_t Experts::num_experts() const {
  return state_->spec.experts;
}

int64_t Experts::model_width() const {
  return state_->spec.model_width;
}

int64_t Experts::expert_width() const {
  return state_->spec.expert_width;
}

bool Experts::batch_invariant() const {
  return state_->placement.batch_invariant;
}

Device Experts::device() const {
  return state_->placement.device;
}

std::optional<int64_t> Experts::cache_slots() const {
  return state_->placement.cache_slots;
}

CacheCounts Experts::cache_counts(Context& context) const {
  if (!cache_slots()) return {};
  Call call(context, kCheck.on(device()));
  return cuda::cache_counts(call, *state_->on_device);
}

LentWeights internal::lend_weights(const Experts& experts) {
  const auto& layer = *Access::state(experts);
  kCheck.require(layer.on_device != nullptr, "only a layer on a device lends its weights");
  const auto [states, is_paired] = cuda::matrices_of(*layer.on_device, layer.placement);
  LentWeights lent{.is_paired = is_paired};
  for (const auto& state : states) lent.weights.push_back(Access::make<PackedWeights>(state));
  return lent;
}

std::size_t Experts::nbytes() const {
  return state_->on_host ? state_->on_host->bytes() : cuda::bytes_of(*state_->on_device);
}

}  // namespace halmoe
