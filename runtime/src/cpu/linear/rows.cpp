#include "runtime/src/cpu/linear/rows.h"

#include "runtime/src/cpu/routing/sort.h"

namespace halmoe::internal::cpu {

RowOrder::RowOrder(Call& call, const LinearArguments& given) {
  if (!given.expert_ids) {
    ends_ = call.scratch<int32_t>(1);
    ends_[0] = static_cast<int32_t>(given.rows);
    return;
  }
  const SortedAssignments sorted = scratch_for_sorting(call, given.rows, given.experts());
  sort_by_expert(*given.expert_ids, {}, sorted);
  ends_ = sorted.ends;
  assignment_of_row_ = sorted.assignment_of_row;
  row_of_assignment_ = sorted.row_of_assignment;
}

SortedRows::SortedRows(const ConstTensor& tensor, std::span<const int32_t> assignment_of_row,
                       int64_t uses_of_row)
    : tensor_(&tensor),
      merged_(Matrix::of_all_rows(tensor)),
      assignment_of_row_(assignment_of_row),
      uses_of_row_(uses_of_row) {}

void SortedRows::read(const Executor& executor, Range rows, Range columns, const Matrix& to) const {
  if (const auto all = matrix()) return copy(executor, all->block(rows, columns), to);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    copy(executor, sorted_row(row).column_block(columns), to.row(row - rows.begin));
  }
}

void SortedRows::write(const Executor& executor, Range rows, Range columns,
                       const Matrix& from) const {
  if (const auto all = matrix()) return copy(executor, from, all->block(rows, columns));
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    copy(executor, from.row(row - rows.begin), sorted_row(row).column_block(columns));
  }
}

void SortedRows::clear_unrouted(const Executor& executor, const RowOrder& order) const {
  const std::span<const int32_t> rows = order.row_of_assignment();
  for (int64_t assignment = 0; assignment < std::ssize(rows); ++assignment) {
    if (rows[assignment] < 0) fill_with_zeros(executor, stored_row(assignment));
  }
}

Matrix SortedRows::sorted_row(int64_t row) const {
  return stored_row(assignment_of_row_.empty() ? row : assignment_of_row_[row] / uses_of_row_);
}

Matrix SortedRows::stored_row(int64_t position) const {
  if (merged_) return merged_->row(position);
  return Matrix::of(*tensor_, offset_of_entry(*tensor_, tensor_->rank() - 1, position)).row(0);
}

}  // namespace halmoe::internal::cpu
