// The weights of the linkable matmuls, which may be in either order.
#pragma once

#include "generators/linkable/checks.h"
#include "schedules/cpu/grouped.h"

namespace halmoe::generators {

using schedules::cpu::Matrices;
using schedules::cpu::Orders;

/// An autoscheduler cannot tell which order a call will have, so it gets the declared one alone.
inline Orders orders_of(const Internal::GeneratorBase& generator, const Matrices& weights) {
  if (generator.context().autoscheduler_params().name.empty()) return Orders::both;
  return weights.depth_axis == 0 ? Orders::depth : Orders::columns;
}

inline void require_order(Internal::GeneratorBase& generator, Matrices weights) {
  require_dense_rows(weights.buffer);
  if (orders_of(generator, weights) != Orders::both) return;
  allow_any_strides(weights.buffer);
  generator.add_requirement(weights.depth_stride() == 1 || weights.column_stride() == 1,
                            weights.buffer.name(), "must have a stride of 1 in dimension 0 or 1");
}

inline algorithms::Grouped multiply(const Internal::GeneratorBase& generator,
                                    const algorithms::GroupedProduct& product,
                                    const Matrices& weights) {
  return schedules::cpu::multiply(product, weights, orders_of(generator, weights),
                                  schedules::cpu::registers_of(generator.context().target()));
}

}  // namespace halmoe::generators
