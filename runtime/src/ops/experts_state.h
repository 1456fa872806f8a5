// What an Experts holds.
#pragma once

#include "runtime/src/cpu/layer/packed_layer.h"
#include "runtime/src/cuda/packed.h"

namespace halmoe {

struct Experts::State {
  internal::LayerSpec spec;
  internal::Placement placement;
  std::optional<internal::cpu::PackedLayer> on_host;  ///< Either this is set, or the next.
  std::shared_ptr<const internal::cuda::PackedLayer> on_device;
};

}  // namespace halmoe
