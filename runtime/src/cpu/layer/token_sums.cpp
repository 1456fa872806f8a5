#include "runtime/src/cpu/layer/token_sums.h"

#include "kernels/scatter.h"

namespace halmoe::internal::cpu {

TokenSums::TokenSums(Call& call, const Matrix& out, int64_t top_k, int64_t parts, int64_t most_rows)
    : executor_(call.executor()),
      tokens_(out.rows),
      top_k_(top_k),
      parts_(parts),
      most_rows_(most_rows),
      out_(call, out) {
  const int64_t rows = parts * most_rows + (most_rows < tokens_ * top_k ? 2 * tokens_ : 0);
  const int64_t slots = tokens_ * (top_k * parts + 1);
  call.check().count("the number of terms in the gradient of x", std::max(rows, slots));
  rows_ = scratch_matrix(call, DType::f32, rows, out.columns);
  slot_rows_ = call.scratch<int32_t>(slots);
}

Range TokenSums::running_sum(int64_t run) const {
  const int64_t first = parts_ * most_rows_ + run % 2 * tokens_;
  return {first, first + tokens_};
}

void TokenSums::add(std::span<const int32_t> row_of_assignment, Range run, bool is_last) {
  auto slot = slot_rows_.begin();
  for (int64_t token = 0; token < tokens_; ++token) {
    *slot++ = runs_ == 0 ? -1 : static_cast<int32_t>(running_sum(runs_).begin + token);
    for (const int64_t row : row_of_assignment.subspan(token * top_k_, top_k_)) {
      const bool is_in_run = row >= run.begin && row < run.end;
      for (int64_t part = 0; part < parts_; ++part) {
        *slot++ = is_in_run ? static_cast<int32_t>(part * most_rows_ + row - run.begin) : -1;
      }
    }
  }
  ++runs_;
  const Matrix sums = is_last ? out_.all() : rows_.row_block(running_sum(runs_));
  launch(executor_, kernels::scatter(executor_.features(), DType::f32, sums.dtype), rows_.buffer(),
         buffer_of(slot_rows_), Matrix::ones(1, std::ssize(slot_rows_)).row_buffer(),
         top_k_ * parts_ + 1, sums.buffer());
  if (is_last) out_.finish(executor_);
}

}  // namespace halmoe::internal::cpu
