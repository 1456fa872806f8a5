// What the checks know of packed weights. Each back end derives from it to add their memory.
#pragma once

#include "halmoe/packed_weights.h"
#include "layouts/features.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal {

/// Where packed weights are kept, and what they promise.
struct Placement {
  Device device;
  std::optional<int64_t> cache_slots;  ///< From 0 to E, and only on CUDA.
  bool batch_invariant = true;

  [[nodiscard]] bool is_cuda() const { return device.type != DeviceType::cpu; }
};

}  // namespace halmoe::internal

namespace halmoe {

struct PackedWeights::State {
  Dims shape;  ///< [N, K] or [E, N, K]
  std::optional<Precision> precision;
  Isa isa;  ///< This and the next are for the CPU.
  layouts::Features features;
  internal::Placement placement;

  /// Throws unless the call's kernels read the layout that was packed.
  void check_suits(const internal::Call& call) const {
    using layouts::kVectorFeatures;
    if (placement.is_cuda()) return;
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
