// For the Python package's adapters, which reach each weight of a layer on a device by itself.
#pragma once

#include <vector>

#include "halmoe/layer.h"

namespace halmoe::internal {

struct LentWeights {
  std::vector<PackedWeights> weights;  ///< The input matrices, and then the down.
  bool is_paired = false;              ///< Whether rows of gate and up alternate in the first.
};

/// They share the layer's memory, and its cache.
LentWeights lend_weights(const Experts& experts);

/// The gate (0) or the up (1) of a lent matrix that has both, for `unpack` alone.
PackedWeights half_of(const PackedWeights& paired, int parity);

}  // namespace halmoe::internal
