// The checks of expert ids, and the maps that sorting them gives.
#pragma once

#include <span>

#include "runtime/src/core/indices.h"

namespace halmoe::internal {

/// A pair of maps with -1 for none, and each expert's share of the rows.
struct SortedAssignments {
  std::span<int32_t> assignment_of_row;  ///< [R]
  std::span<int32_t> row_of_assignment;  ///< [L]
  std::span<int32_t> counts;             ///< [E]
  std::span<int32_t> ends;               ///< [E]
};

/// Throws unless every id is an expert or -1.
inline void check_expert_ids(const Checker& check, const ConstTensor& expert_ids, int64_t experts) {
  for_each_index_in(
      check, "expert_ids", expert_ids, {-1, experts}, [](int64_t, int64_t) {}, "there are ",
      experts, " experts, and -1 means none");
}

/// Calls `visit(position, id)` for each id that the router picked, and throws unless it is an
/// expert.
void for_each_pick(const Checker& check, const ConstTensor& expert_ids, int64_t experts,
                   const auto& visit) {
  for_each_index_in(check, "expert_ids", expert_ids, {0, experts}, visit, "logits has ", experts,
                    " experts");
}

}  // namespace halmoe::internal
