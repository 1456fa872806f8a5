// Packs weights, from the host or the device, into records.
#pragma once

#include "runtime/src/core/arguments/weight_set.h"
#include "runtime/src/cuda/packed/matrices.h"

namespace halmoe::internal::cuda {

/// Some rows of each of a set's matrices.
struct SourceRows {
  const WeightSet* weights;
  Range rows;

  static SourceRows all_of(const WeightSet& weights) { return {&weights, {0, weights.shape()[1]}}; }
};

/// What becomes one matrix for each expert. With `odd`, columns come from the two in turn, which
/// must have one packing and as many rows.
struct Columns {
  SourceRows rows;
  std::optional<SourceRows> odd;
};

/// The narrowest that holds the weights exactly. They are not packed yet.
Packing packing_for(const WeightSet& weights);

/// Packs them all into one store. It waits for the stream only if a source is on the host, or there
/// is a cache.
std::vector<RecordMatrices> pack_together(Queue& queue, std::span<const Columns> sources,
                                          std::optional<int64_t> cache_slots = {});

/// `source` itself if it is on the device, or else a copy in the workspace. Its memory may be gone
/// once the stream has been waited for.
Matrix on_device(Queue& queue, const Matrix& source, Device device);

/// Waits for the stream.
void finish_packing(const Queue& queue);

}  // namespace halmoe::internal::cuda
