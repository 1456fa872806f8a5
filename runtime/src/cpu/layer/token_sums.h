// Sums routed rows into their tokens, where the rows come a run at a time.
#pragma once

#include "runtime/src/cpu/copy.h"
#include "runtime/src/cpu/layer/expert_runs.h"

namespace halmoe::internal::cpu {

/// A routed row has `parts` terms. The float32 sum of the earlier runs is one more slot of each
/// token, with rows of its own after the terms' rows.
class TokenSums {
 public:
  /// `most_rows` bounds a run. If it is every assignment, there must be one run.
  TokenSums(Call& call, const Matrix& out, int64_t top_k, int64_t parts, int64_t most_rows);

  /// Where to write one term of each row of the next run.
  [[nodiscard]] Matrix terms(int64_t part) const {
    return rows_.row_block({part * most_rows_, (part + 1) * most_rows_});
  }

  /// Adds the rows of a run. The last run writes the output.
  void add(const ExpertRuns& runs, const Run& run, bool is_last);

 private:
  [[nodiscard]] int64_t slots() const { return top_k_ * parts_ + 1; }
  /// There are two, since a run reads one while it writes the other.
  [[nodiscard]] Range running_sum(int64_t run) const;

  const Executor& executor_;
  int64_t tokens_;
  int64_t top_k_;
  int64_t parts_;
  int64_t most_rows_;
  int64_t block_tokens_;  ///< Those whose slots are listed at once.
  int64_t runs_ = 0;
  Matrix rows_;
  std::span<int32_t> slot_rows_;
  DenseOutput out_;
};

}  // namespace halmoe::internal::cpu
