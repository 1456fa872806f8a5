#include "runtime/src/cpu/layer/forward.h"
#include "runtime/src/cpu/layer/packed_layer.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("Experts").tiled();

}  // namespace

Experts::Experts(Context& context, const Weights& gate_up, const Weights& down,
                 const ExpertsOptions& options) {
  const WeightsInPlace source(kCheck.copying(), gate_up, down, options);
  const Call call(context, kCheck);
  source.check_suits(call);
  state_ = or_memory_error(kCheck, [&] { return std::make_shared<const State>(call, source); });
}

void Experts::operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                         const ConstTensor& weights, const Tensor& out,
                         const ForwardOptions& options) const {
  Call call(context, kCheck);
  state_->check_suits(call);
  const Batch batch{x, expert_ids, weights, options.addend, out, options.pre_activations};
  check_batch(kCheck, state_->operands().spec, batch);
  cpu::forward(call, state_->operands(), batch);
}

int64_t Experts::num_experts() const {
  return state_->operands().spec.experts;
}

int64_t Experts::model_width() const {
  return state_->operands().spec.model_width;
}

int64_t Experts::expert_width() const {
  return state_->operands().spec.expert_width;
}

std::size_t Experts::nbytes() const {
  return state_->bytes();
}

}  // namespace halmoe
