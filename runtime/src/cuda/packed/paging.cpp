#include "runtime/src/cuda/packed/paging.h"

#include <list>

#include "runtime/src/cuda/packed/weights.h"

namespace halmoe::internal::cuda {

void fetch_early(Call& call, const PackedLayer& layer, const ConstTensor& expert_ids,
                 void* yields_to) {
  const ExpertCache::Early early{yields_to};
  Queue queue(call);
  const Indices ids = flat_indices(queue, expert_ids, layer.spec.experts);
  for (const Store* store : layer.stores()) {
    if (!store->cache || ids.empty()) continue;
    ExpertCache::Turn turn(queue, *store->cache);
    if (turn.can_fetch(std::ssize(ids))) turn.fetch(ids, &early);
  }
}

void in_turn(Call& call, std::span<const PackedLayer* const> layers,
             const std::function<void()>& launch) {
  Queue queue(call);
  // In one order for all threads, so that no two wait for each other.
  std::set<const Store*> stores;
  for (const PackedLayer* layer : layers) stores.merge(layer->stores());
  std::list<ExpertCache::Turn> turns;
  for (const Store* store : stores) {
    if (store->cache) turns.emplace_back(queue, *store->cache);
  }
  launch();
}

}  // namespace halmoe::internal::cuda
