#include "runtime/src/core/arguments/placement.h"

#include <algorithm>

namespace halmoe::internal {

Placement placement_for(const Checker& check, std::initializer_list<const WeightSet*> weights,
                        std::optional<Device> device, std::optional<int64_t> cache_slots,
                        bool batch_invariant) {
  const WeightSet& first = **weights.begin();
  const Checker there = check.on(device.value_or(first.device()));
  Placement placement{.device = there.device(), .batch_invariant = batch_invariant};
  check.require(!placement.is_cuda() ||
                    (placement.device.type == DeviceType::cuda && placement.device.index >= 0),
                "device is unknown");
  if (cache_slots) {
    check.require(*cache_slots >= 0, "cache_slots is ", *cache_slots, ", but must be at least 0");
    check.require(placement.is_cuda(), "cache_slots needs a CUDA device, but device is the CPU");
    placement.cache_slots = std::min(*cache_slots, first.shape()[0]);
  }
  for (const WeightSet* set : weights) {
    const auto& packed = set->packed();
    const bool is_upload = !packed && set->device().type == DeviceType::cpu;
    check.require(is_upload || set->device() == placement.device, set->name(),
                  packed ? " was packed on " : " is on ", set->device(), ", but device is ",
                  placement.device, packed ? ": pack the originals" : ": move it there first");
    check.require(!packed || !cache_slots || packed->placement.cache_slots == placement.cache_slots,
                  set->name(), " was packed with other cache_slots: pack the originals");
    if (packed && !placement.cache_slots) placement.cache_slots = packed->placement.cache_slots;
    if (!placement.is_cuda()) continue;
    for (const int64_t size : set->shape()) there.count("an axis of the weights", size);
  }
  return placement;
}

bool is_batch_invariant(std::initializer_list<const WeightSet*> weights) {
  bool is_any_packed = false;
  for (const WeightSet* set : weights) {
    if (!set->packed()) continue;
    if (!set->packed()->placement.batch_invariant) return false;
    is_any_packed = true;
  }
  return is_any_packed;
}

}  // namespace halmoe::internal
