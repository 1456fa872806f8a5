// The layer on a device.
#pragma once

#include "runtime/src/cuda/queue.h"
#include "runtime/src/layer/forward.h"

namespace halmoe::internal::cuda {

/// Without a gate, both are the same.
struct GateAndUp {
  Matrix gate;
  Matrix up;

  static GateAndUp of(const Matrix& projected, Gating gating);
};

void activate(const Queue& queue, const LayerSpec& spec, const GateAndUp& rows, const Matrix& out);

/// Checks the batch, and runs it.
void moe(Call& call, const WeightsInPlace& layer, const Batch& batch);

}  // namespace halmoe::internal::cuda
