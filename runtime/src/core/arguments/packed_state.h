// What the checks know of packed weights. The CPU's PackedMatrices adds their memory.
#pragma once

#include "halmoe/packed_weights.h"
#include "layouts/features.h"
#include "runtime/src/core/call.h"

namespace halmoe {

struct PackedWeights::State {
  Dims shape;  ///< [N, K] or [E, N, K]
  std::optional<Precision> precision;
  Isa isa;
  layouts::Features features;

  /// Throws unless the call's kernels read the layout that was packed.
  void check_suits(const internal::Call& call) const {
    using layouts::kVectorFeatures;
    call.check().require(
        (call.executor().features() & kVectorFeatures) == (features & kVectorFeatures),
        "the weights were packed for ", name_of(isa), ", but the Context runs ",
        name_of(call.isa()));
  }
};

}  // namespace halmoe

namespace halmoe::internal {

using PackedState = Access::PackedState;

}  // namespace halmoe::internal
