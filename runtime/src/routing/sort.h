// The one routing mechanism: a stable counting sort of assignments by expert.
#pragma once

#include <span>

#include "halmoe/plan.h"
#include "runtime/src/core/call.h"
#include "runtime/src/core/indices.h"

namespace halmoe::internal {

/// A pair of maps with -1 for none, and each expert's share of the rows.
struct SortedAssignments {
  std::span<int32_t> assignment_of_row;  ///< [R]
  std::span<int32_t> row_of_assignment;  ///< [L]
  std::span<int32_t> counts;             ///< [E]
  std::span<int32_t> ends;               ///< [E]
};

/// Workspace for a plan with neither padding nor a capacity.
SortedAssignments scratch_for_sorting(Call& call, int64_t assignments, int64_t experts);

/// Throws unless every id is an expert or -1.
void check_expert_ids(const Checker& check, const ConstTensor& expert_ids, int64_t experts);

/// Calls `visit(position, id)` for each id that the router picked, and throws unless it is an
/// expert.
void for_each_pick(const Checker& check, const ConstTensor& expert_ids, int64_t experts,
                   const auto& visit) {
  for_each_index_in(check, "expert_ids", expert_ids, {0, experts}, visit, "logits has ", experts,
                    " experts");
}

/// Fills `sorted` from checked ids.
void sort_by_expert(const ConstTensor& expert_ids, const PlanOptions& options,
                    const SortedAssignments& sorted);

}  // namespace halmoe::internal
