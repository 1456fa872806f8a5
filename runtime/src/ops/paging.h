// For the Python package, whose `generate` replays a model's step as a CUDA graph.
#pragma once

#include <functional>

#include "halmoe/layer.h"

namespace halmoe::internal {

/// Brings a guess at the experts of the next call into the cache. No guess changes a result.
/// The copies leave the link to what the stream `yields_to` has queued, by starting after that.
void fetch_early(Context& context, const Experts& experts, const ConstTensor& expert_ids,
                 void* yields_to);

/// A graph takes no turns at the caches that it uses. `launch` replays one on the context's stream,
/// and is ordered against all other calls of these layers, which must be on one device.
void in_turn(Context& context, std::span<const Experts> layers,
             const std::function<void()>& launch);

}  // namespace halmoe::internal
