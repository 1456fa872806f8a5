// What a step of decoding asks of the caches of paged layers, beside their products.
#pragma once

#include <functional>

#include "runtime/src/cuda/packed.h"

namespace halmoe::internal::cuda {

/// Does nothing for a cache that has fewer slots than there are ids.
void fetch_early(Call& call, const PackedLayer& layer, const ConstTensor& expert_ids,
                 void* yields_to);

/// Runs `launch` in a turn at all of the layers' caches.
void in_turn(Call& call, std::span<const PackedLayer* const> layers,
             const std::function<void()>& launch);

}  // namespace halmoe::internal::cuda
