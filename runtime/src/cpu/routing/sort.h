// The one routing mechanism: a stable counting sort of assignments by expert.
#pragma once

#include <span>

#include "halmoe/plan.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::cpu {

/// Workspace for a plan with neither padding nor a capacity.
SortedAssignments scratch_for_sorting(Call& call, int64_t assignments, int64_t experts);

/// Fills `sorted` from checked ids.
void sort_by_expert(const ConstTensor& expert_ids, const PlanOptions& options,
                    const SortedAssignments& sorted);

}  // namespace halmoe::internal::cpu
