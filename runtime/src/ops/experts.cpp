#include "runtime/src/cpu/layer/forward.h"
#include "runtime/src/cpu/layer/packed_layer.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("Experts").tiled();

}  // namespace

struct Experts::State : cpu::PackedLayer {
  Isa isa;

  State(const Call& call, const WeightsInPlace& source, Isa isa)
      : PackedLayer(call, cpu::OperandsInPlace(source)), isa(isa) {}
};

Experts::Experts(Context& context, const Weights& gate_up, const Weights& down,
                 const ExpertsOptions& options) {
  const WeightsInPlace source(kCheck.copying(), gate_up, down, options);
  const Call call(context, kCheck);
  state_ = or_memory_error(
      kCheck, [&] { return std::make_shared<const State>(call, source, context.isa()); });
}

void Experts::operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                         const ConstTensor& weights, const Tensor& out,
                         const ForwardOptions& options) const {
  Call call(context, kCheck);
  kCheck.require(state_->suits(call.executor().features()), "the weights were packed for ",
                 name_of(state_->isa), ", but the Context runs ", name_of(context.isa()));
  const Batch batch{x, expert_ids, weights, options.addend, out, std::nullopt};
  check_batch(kCheck, state_->spec(), batch);
  cpu::forward(call, *state_, batch);
}

int64_t Experts::num_experts() const {
  return state_->spec().experts;
}

int64_t Experts::model_width() const {
  return state_->spec().model_width;
}

int64_t Experts::expert_width() const {
  return state_->spec().expert_width;
}

std::size_t Experts::nbytes() const {
  return state_->bytes();
}

}  // namespace halmoe
