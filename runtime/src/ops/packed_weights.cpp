#include "runtime/src/core/arguments/precision.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"

namespace halmoe {

using namespace internal;

PackedWeights::PackedWeights(Context& context, const Weights& w,
                             const PackedWeightsOptions& options) {
  constexpr Checker kCheck = Checker("PackedWeights").tiled().copying();
  const bool is_matrix = WeightSet::rank_of(w) == 2;
  const WeightSet source(kCheck, "w", w, "[N, K] or [E, N, K]", is_matrix ? 2 : 3);
  const auto precision = agreed_precision(kCheck, options.precision, {&source});
  const Call call(context, kCheck);
  source.check_suits(call);
  state_ = source.packed();
  if (state_) return;

  const cpu::StoredWeights stored(source);
  const Dims& stack = source.shape();
  const cpu::MatmulPath& path = *cpu::choose(call.executor().features(), stored.type(),
                                             {rounding_for(precision, cpu::kTypeToPackFor)})
                                     .path;
  state_ = or_memory_error(kCheck, [&] {
    return std::make_shared<const cpu::PackedMatrices>(
        call, is_matrix ? Dims{stack[1], stack[2]} : stack, precision, *path.packing,
        [&](int64_t expert) { return stored.at(expert); });
  });
}

const Dims& PackedWeights::shape() const {
  return state_->shape;
}

std::optional<Precision> PackedWeights::precision() const {
  return state_->precision;
}

std::size_t PackedWeights::nbytes() const {
  return cpu::PackedMatrices::of(*state_).bytes();
}

}  // namespace halmoe
