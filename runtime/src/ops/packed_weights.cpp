#include "runtime/src/core/arguments/placement.h"
#include "runtime/src/core/arguments/precision.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"
#include "runtime/src/cuda/packed.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("PackedWeights").tiled();

std::shared_ptr<const PackedState> pack_on_host(const Call& call, const WeightSet& source,
                                                const PackedState& form) {
  const cpu::StoredWeights stored(source);
  const Rounding allowed = rounding_for(form.precision, cpu::kTypeToPackFor);
  const cpu::MatmulPath& path =
      *cpu::choose(call.executor().features(), stored.type(), {allowed}).path;
  auto packed =
      std::make_shared<cpu::PackedMatrices>(call, form.shape, form.precision, *path.packing,
                                            [&](int64_t expert) { return stored.at(expert); });
  packed->placement = form.placement;
  return packed;
}

}  // namespace

PackedWeights::PackedWeights(Context& context, const Weights& w,
                             const PackedWeightsOptions& options) {
  const bool is_matrix = WeightSet::rank_of(w) == 2;
  const WeightSet source(kCheck.copying().on(WeightSet::device_of(w)), "w", w,
                         "[N, K] or [E, N, K]", is_matrix ? 2 : 3);
  kCheck.require(!is_matrix || !options.cache_slots,
                 "cache_slots needs experts, but w is one matrix");
  const Dims& stack = source.shape();
  const State form{.shape = is_matrix ? Dims{stack[1], stack[2]} : stack,
                   .precision = agreed_precision(kCheck, options.precision, {&source}),
                   .placement = placement_for(kCheck, {&source}, options.device,
                                              options.cache_slots, options.batch_invariant)};
  Call call(context, kCheck.on(form.placement.device));
  source.check_suits(call);
  state_ = source.packed();
  if (state_) {
    kCheck.require(batch_invariant() == options.batch_invariant,
                   "w was packed with another batch_invariant: pack the originals");
    return;
  }
  state_ = or_memory_error(kCheck, [&] {
    return form.placement.is_cuda() ? cuda::pack(call, source, form)
                                    : pack_on_host(call, source, form);
  });
}

const Dims& PackedWeights::shape() const {
  return state_->shape;
}

std::optional<Precision> PackedWeights::precision() const {
  return state_->precision;
}

bool PackedWeights::batch_invariant() const {
  return state_->placement.batch_invariant;
}

Device PackedWeights::device() const {
  return state_->placement.device;
}

std::optional<int64_t> PackedWeights::cache_slots() const {
  return state_->placement.cache_slots;
}

CacheCounts PackedWeights::cache_counts(Context& context) const {
  if (!cache_slots()) return {};
  Call call(context, kCheck.on(device()));
  return cuda::cache_counts(call, *state_);
}

std::size_t PackedWeights::nbytes() const {
  return state_->placement.is_cuda() ? cuda::bytes_of(*state_)
                                     : cpu::PackedMatrices::of(*state_).bytes();
}

}  // namespace halmoe
