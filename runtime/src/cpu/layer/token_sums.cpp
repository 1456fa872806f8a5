#include "runtime/src/cpu/layer/token_sums.h"

#include "kernels/scatter.h"

namespace halmoe::internal::cpu {
namespace {

constexpr int64_t kListedSlots = int64_t{1} << 18;

}  // namespace

TokenSums::TokenSums(Call& call, const Matrix& out, int64_t top_k, int64_t parts, int64_t most_rows)
    : executor_(call.executor()),
      tokens_(out.rows),
      top_k_(top_k),
      parts_(parts),
      most_rows_(most_rows),
      block_tokens_(std::min(tokens_, divide_up(kListedSlots, slots()))),
      out_(call, out) {
  const int64_t rows = parts * most_rows + (most_rows < tokens_ * top_k ? 2 * tokens_ : 0);
  call.check().count("the number of terms in the gradient of x", std::max(rows, slots()));
  rows_ = scratch_matrix(call, DType::f32, rows, out.columns);
  slot_rows_ = call.scratch<int32_t>(block_tokens_ * slots());
}

Range TokenSums::running_sum(int64_t run) const {
  const int64_t first = parts_ * most_rows_ + run % 2 * tokens_;
  return {first, first + tokens_};
}

void TokenSums::add(const ExpertRuns& runs, const Run& run, bool is_last) {
  const Range earlier = running_sum(runs_);
  const bool is_first = runs_++ == 0;
  const Matrix sums = is_last ? out_.all() : rows_.row_block(running_sum(runs_));
  for (int64_t first = 0; first < tokens_; first += block_tokens_) {
    const Range tokens = Range{0, tokens_}.from(first, block_tokens_);
    for (int64_t token = 0; token < tokens.size(); ++token) {
      slot_rows_[token * slots()] =
          is_first ? -1 : static_cast<int32_t>(earlier.begin + first + token);
    }
    int64_t slot = 0;
    int64_t slots_left = 0;
    runs.for_each_row(run, tokens, [&](int64_t row) {
      // A token's first slot is the one above.
      if (slots_left == 0) {
        ++slot;
        slots_left = top_k_;
      }
      --slots_left;
      for (int64_t part = 0; part < parts_; ++part) {
        slot_rows_[slot++] = row < 0 ? -1 : static_cast<int32_t>(part * most_rows_ + row);
      }
    });
    launch(executor_, kernels::scatter(executor_.features(), DType::f32, sums.dtype),
           rows_.buffer(), buffer_of(slot_rows_),
           Matrix::ones(1, std::ssize(slot_rows_)).row_buffer(), slots(),
           sums.row_block(tokens).buffer());
  }
  if (is_last) out_.finish(executor_);
}

}  // namespace halmoe::internal::cpu
