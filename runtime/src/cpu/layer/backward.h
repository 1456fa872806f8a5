// The layer's backward pass.
#pragma once

#include "runtime/src/core/adapters.h"
#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

/// Runs a checked batch.
void backward(Call& call, const LayerOperands& layer, const BackwardBatch& batch,
              const Adapters& adapters);

}  // namespace halmoe::internal::cpu
