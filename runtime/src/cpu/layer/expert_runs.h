// Sorts assignments by expert, a run of experts at a time. It keeps nothing for each assignment,
// and finds rows by reading the ids again, so that its memory does not grow with the batch.
#pragma once

#include <numeric>
#include <span>

#include "runtime/src/core/call.h"
#include "runtime/src/core/indices.h"
#include "runtime/src/core/matrix.h"

namespace halmoe::internal::cpu {

/// Consecutive experts. Its rows count from its own first.
struct Run {
  Range experts;
  std::span<const int32_t> assignments;  ///< By row.
  std::span<const int32_t> ends;         ///< Of each expert's rows.

  [[nodiscard]] int64_t rows() const { return std::ssize(assignments); }
};

class ExpertRuns {
 public:
  /// A run holds `wanted_rows`, or more if one expert has more. The ids have been checked.
  ExpertRuns(Call& call, const ConstTensor& expert_ids, int64_t experts, int64_t wanted_rows);

  [[nodiscard]] int64_t most_rows() const { return std::ssize(assignments_); }

  /// As many experts as fit, from `first` on. It is valid until the next call.
  Run next(int64_t first);

  /// Calls `visit(row)` for each assignment of these tokens, with -1 for one outside the run.
  /// Ranges of tokens must come in order, and may start again from 0.
  void for_each_row(const Run& run, Range tokens, const auto& visit) const {
    if (tokens.begin == 0) {
      std::exclusive_scan(counts_.begin() + run.experts.begin, counts_.begin() + run.experts.end,
                          next_rows_.begin(), 0);
    }
    const ConstTensor ids(Matrix::of(ids_).row_block(tokens).data, ids_.dtype(),
                          {tokens.size(), ids_.shape()[1]}, ids_.strides());
    for_each_index(ids, [&](auto id) {
      // Memory stays safe even if another thread has changed the ids.
      const bool is_in_run =
          std::cmp_greater_equal(id, run.experts.begin) && std::cmp_less(id, run.experts.end);
      const int64_t group = is_in_run ? static_cast<int64_t>(id) - run.experts.begin : 0;
      visit(is_in_run && next_rows_[group] < run.ends[group] ? next_rows_[group]++ : -1);
    });
  }

 private:
  const ConstTensor& ids_;
  std::span<int32_t> counts_;
  std::span<int32_t> ends_;
  std::span<int32_t> next_rows_;
  std::span<int32_t> assignments_;
};

}  // namespace halmoe::internal::cpu
