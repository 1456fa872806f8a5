// Where a layer's adapters apply, and their checks.
#pragma once

#include <vector>

#include "runtime/src/core/adapters.h"
#include "runtime/src/core/arguments/layer_weights.h"

namespace halmoe::internal {

struct AdapterOnInput {
  const Adapter& adapter;
  Range columns;  ///< Of the pre-activations.
};
std::vector<AdapterOnInput> on_inputs(const Adapters& adapters);

void check_adapters(const Checker& check, const LayerSpec& spec, const Adapters& adapters);
/// For a layer in place, which takes none on a device.
void check_adapters(const Checker& check, const WeightsInPlace& layer, const Adapters& adapters);

}  // namespace halmoe::internal
