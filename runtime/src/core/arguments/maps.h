// Reduces either kind of Routing to sizes and a pair of maps.
#pragma once

#include <span>

#include "halmoe/routing.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal {

struct RoutingSizes {
  int64_t tokens;
  int64_t top_k;
  int64_t rows;

  [[nodiscard]] int64_t assignments() const { return tokens * top_k; }
};

struct RoutingMaps {
  std::span<const int32_t> assignment_of_row;
  std::span<const int32_t> row_of_assignment;
};

/// Checks all but the values of the indices.
RoutingSizes sizes_of(const Checker& check, const Routing& routing);

/// The tensor that an output must not overlap.
ConstTensor indices_of(const Routing& routing);

/// Checks the values of the indices.
RoutingMaps maps_of(Call& call, const Routing& routing);
/// The same, for indices into `count` assignments. If `is_partial`, they are as a Plan's are.
RoutingMaps maps_of(Call& call, const ConstTensor& indices, int64_t count, bool is_partial);

}  // namespace halmoe::internal
