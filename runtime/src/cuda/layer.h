// The layer on a device.
#pragma once

#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/cuda/queue.h"

namespace halmoe::internal::cuda {

/// Without a gate, both are the same.
struct GateAndUp {
  Matrix gate;
  Matrix up;

  static GateAndUp of(const Matrix& projected, Gating gating);
};

void activate(const Queue& queue, const LayerSpec& spec, const GateAndUp& rows, const Matrix& out);

/// Runs a batch that is checked but for the values of its ids.
void moe(Call& call, const WeightsInPlace& layer, const Batch& batch);

}  // namespace halmoe::internal::cuda
