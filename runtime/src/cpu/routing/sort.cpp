#include "runtime/src/cpu/routing/sort.h"

#include <algorithm>

namespace halmoe::internal::cpu {

SortedAssignments scratch_for_sorting(Call& call, int64_t assignments, int64_t experts) {
  return {.assignment_of_row = call.scratch<int32_t>(assignments),
          .row_of_assignment = call.scratch<int32_t>(assignments),
          .counts = call.scratch<int32_t>(experts),
          .ends = call.scratch<int32_t>(experts)};
}

void sort_by_expert(const ConstTensor& expert_ids, const PlanOptions& options,
                    const SortedAssignments& sorted) {
  const auto& [assignment_of_row, row_of_assignment, counts, ends] = sorted;
  // Until the last loop, an assignment's entry holds its expert.
  const std::span<int32_t> expert_of = row_of_assignment;
  std::ranges::fill(counts, 0);
  std::size_t position = 0;
  for_each_index(expert_ids, [&](auto id) {
    // Ids are read again here, so memory stays safe even if another thread has changed them.
    const bool is_routed = std::cmp_greater_equal(id, 0) && std::cmp_less(id, counts.size());
    expert_of[position++] = is_routed ? static_cast<int32_t>(id) : -1;
    if (is_routed) ++counts[id];
  });

  const auto rows_of = [&](std::size_t expert) {
    return static_cast<int32_t>(
        options.capacity.value_or(round_up(counts[expert], options.pad_to)));
  };
  // Each expert's end starts at its first row, and moves along as rows are given out.
  int32_t first_row = 0;
  for (std::size_t expert = 0; expert < counts.size(); ++expert) {
    ends[expert] = first_row;
    first_row += rows_of(expert);
  }
  std::ranges::fill(assignment_of_row, -1);
  for (std::size_t assignment = 0; assignment < expert_of.size(); ++assignment) {
    const int64_t expert = expert_of[assignment];
    const bool is_dropped =
        expert < 0 || (options.capacity && ends[expert] == (expert + 1) * *options.capacity);
    const int32_t row = is_dropped ? -1 : ends[expert]++;
    row_of_assignment[assignment] = row;
    if (!is_dropped) assignment_of_row[row] = static_cast<int32_t>(assignment);
  }
  int32_t end = 0;
  for (std::size_t expert = 0; expert < counts.size(); ++expert) {
    ends[expert] = end += rows_of(expert);
  }
}

}  // namespace halmoe::internal::cpu
