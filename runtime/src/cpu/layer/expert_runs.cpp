#include "runtime/src/cpu/layer/expert_runs.h"

namespace halmoe::internal::cpu {

ExpertRuns::ExpertRuns(Call& call, const ConstTensor& expert_ids, int64_t experts,
                       int64_t wanted_rows)
    : ids_(expert_ids),
      counts_(call.scratch<int32_t>(experts)),
      ends_(call.scratch<int32_t>(experts)),
      next_rows_(call.scratch<int32_t>(experts)) {
  std::ranges::fill(counts_, 0);
  for_each_index(expert_ids, [&](auto id) {
    if (std::cmp_greater_equal(id, 0) && std::cmp_less(id, experts)) ++counts_[id];
  });
  int64_t rows = wanted_rows;
  for (const int64_t count : counts_) rows = std::max(rows, count);
  assignments_ = call.scratch<int32_t>(std::min(rows, element_count(expert_ids.shape())));
}

Run ExpertRuns::next(int64_t first) {
  Range experts{first, first};
  int32_t rows = 0;
  for (; experts.end < std::ssize(counts_) && counts_[experts.end] <= most_rows() - rows;
       ++experts.end) {
    ends_[experts.size()] = rows += counts_[experts.end];
  }
  const Run run{experts, assignments_.first(rows), ends_.first(experts.size())};
  std::ranges::fill(assignments_.first(rows), 0);
  int32_t assignment = 0;
  for_each_row(run, {0, ids_.shape()[0]}, [&](int32_t row) {
    if (row >= 0) assignments_[row] = assignment;
    ++assignment;
  });
  return run;
}

}  // namespace halmoe::internal::cpu
