// What the bindings of PackedWeights and Experts share: where they are kept.
#pragma once

#include "python/src/operation.h"

namespace halmoe::python {

/// From the tuple (batch_invariant, device, cache_slots). A device is a CUDA index, -1 for the CPU,
/// or None. The operation then runs there.
void read_placement(Operation& op, const nb::tuple& given, auto& options) {
  options.batch_invariant = given[0].is(Py_True);
  if (const auto index = op.optional_integer("device", given[1])) {
    options.device = *index < 0 ? Device{} : Device{DeviceType::cuda, static_cast<int>(*index)};
  }
  options.cache_slots = op.optional_integer("cache_slots", given[2]);
  op.choose_device(options.device);
}

/// The same tuple, with the defaults filled in.
template <class Packed>
nb::tuple placement_of(const Packed& packed) {
  const Device device = packed.device();
  const std::optional<std::int64_t> slots = packed.cache_slots();
  return nb::make_tuple(packed.batch_invariant(),
                        device.type == DeviceType::cpu ? -1 : device.index,
                        slots ? nb::object(nb::int_(*slots)) : nb::none());
}

/// (hits, misses).
template <class Packed>
nb::tuple cache_counts_of(const Packed& packed) {
  Operation op("cache_counts");
  op.choose_device(packed.device());
  const CacheCounts counts = op.run_on_device([&](Context& c) { return packed.cache_counts(c); });
  return nb::make_tuple(counts.hits, counts.misses);
}

}  // namespace halmoe::python
