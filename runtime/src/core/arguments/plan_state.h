#pragma once

#include "halmoe/plan.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/core/call.h"

namespace halmoe {

struct Plan::State {
  std::int64_t tokens = 0;
  std::int64_t top_k = 1;
  /// The ids had one axis, so a call may say how they divide into tokens.
  bool is_flat = false;
  Device device;
  internal::Memory memory;
  internal::SortedAssignments sorted;

  /// Takes memory from `allocate(bytes)`. Each array has a spare entry after it, where a device
  /// puts what has no place.
  void lay_out(std::int64_t rows, std::int64_t experts, const auto& allocate) {
    memory = allocate((rows + tokens * top_k + 2 * experts + 4) * size_of(DType::i32));
    auto* next = reinterpret_cast<std::int32_t*>(memory.data());
    const auto take = [&](std::int64_t count) {
      return std::span(std::exchange(next, next + count + 1), count);
    };
    sorted = {take(rows), take(tokens * top_k), take(experts), take(experts)};
  }
};

}  // namespace halmoe
