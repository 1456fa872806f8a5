#pragma once

#include "halmoe/plan.h"
#include "runtime/src/core/memory.h"
#include "runtime/src/routing/sort.h"

namespace halmoe {

struct Plan::State {
  std::int64_t tokens = 0;
  std::int64_t top_k = 1;
  /// The ids had one axis, so a call may say how they divide into tokens.
  bool is_flat = false;
  internal::Memory memory;
  internal::SortedAssignments sorted;
};

}  // namespace halmoe
