// The layer's forward pass, for weights in place and packed alike.
#pragma once

#include "runtime/src/core/adapters.h"
#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

/// Checks the values of the ids, and runs the batch.
void forward(Call& call, const LayerOperands& layer, const Batch& batch, const Adapters& adapters);

}  // namespace halmoe::internal::cpu
