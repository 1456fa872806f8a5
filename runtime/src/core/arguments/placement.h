// The checks of where weights are to be packed.
#pragma once

#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

/// Checks the options for packing `weights`, which are all on one device, and fills in their
/// defaults. Weights that are packed already stay where and how they are.
Placement placement_for(const Checker& check, std::initializer_list<const WeightSet*> weights,
                        std::optional<Device> device, std::optional<int64_t> cache_slots,
                        bool batch_invariant);

/// Whether a call on these weights must give a row the same bits in any batch: some are packed, and
/// all of those promise it.
bool is_batch_invariant(std::initializer_list<const WeightSet*> weights);

}  // namespace halmoe::internal
