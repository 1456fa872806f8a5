// Group ends, as the caller gives them.
#pragma once

#include <span>

#include "runtime/src/core/call.h"
#include "runtime/src/core/indices.h"

namespace halmoe::internal {

/// Copies `offsets` into the workspace, and checks that they rise and stay within `rows`.
inline std::span<const int32_t> read_group_ends(Call& call, const ConstTensor& offsets,
                                                int64_t rows) {
  const auto ends = call.scratch<int32_t>(offsets.shape()[0]);
  const auto record = [&](int64_t group, int64_t end) {
    const int64_t previous = group == 0 ? 0 : ends[group - 1];
    call.check().require(end >= previous, "offsets[", group, "] is ", end, ", but offsets[",
                         group - 1, "] is ", previous, " and offsets must not decrease");
    ends[group] = static_cast<int32_t>(end);
  };
  for_each_index_in(call.check(), "offsets", offsets, {0, rows + 1}, record, "x has ", rows,
                    " rows");
  return ends;
}

}  // namespace halmoe::internal
