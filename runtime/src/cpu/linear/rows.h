// The rows of `linear`: where they lie in a tensor, and the order in which experts take them.
#pragma once

#include <optional>
#include <span>

#include "runtime/src/core/arguments/linear_arguments.h"
#include "runtime/src/cpu/matmul/engine/engine.h"

namespace halmoe::internal::cpu {

/// The rows of the result, sorted by expert. Without ids they are one group, in their own order.
class RowOrder {
 public:
  RowOrder(Call& call, const LinearArguments& given);

  /// Of each expert's rows.
  [[nodiscard]] std::span<const int32_t> ends() const { return ends_; }
  [[nodiscard]] int64_t routed_rows() const { return ends_.empty() ? 0 : ends_.back(); }
  /// These two maps are empty without ids. An assignment with no expert has the row -1.
  [[nodiscard]] std::span<const int32_t> assignment_of_row() const { return assignment_of_row_; }
  [[nodiscard]] std::span<const int32_t> row_of_assignment() const { return row_of_assignment_; }

 private:
  std::span<int32_t> ends_;
  std::span<int32_t> assignment_of_row_;
  std::span<int32_t> row_of_assignment_;
};

/// A tensor [..., width] of any strides, as rows in sorted order. Valid while its arguments are.
class SortedRows {
 public:
  /// `uses_of_row` consecutive assignments share a row of the tensor. Without a map, its rows keep
  /// their order.
  explicit SortedRows(const ConstTensor& tensor, std::span<const int32_t> assignment_of_row = {},
                      int64_t uses_of_row = 1);
  /// Rows that are sorted already.
  explicit SortedRows(const Matrix& rows) : merged_(rows) {}

  void read(const Executor& executor, Range rows, Range columns, const Matrix& to) const;
  void write(const Executor& executor, Range rows, Range columns, const Matrix& from) const;
  /// Zeros the rows that no expert takes.
  void clear_unrouted(const Executor& executor, const RowOrder& order) const;

  /// All of them as one matrix, if they lie so.
  [[nodiscard]] std::optional<Matrix> matrix() const {
    return assignment_of_row_.empty() ? merged_ : std::nullopt;
  }

 private:
  [[nodiscard]] Matrix sorted_row(int64_t row) const;
  [[nodiscard]] Matrix stored_row(int64_t position) const;

  const ConstTensor* tensor_ = nullptr;
  std::optional<Matrix> merged_;  ///< The tensor, if its leading axes merge into one.
  std::span<const int32_t> assignment_of_row_;
  int64_t uses_of_row_ = 1;
};

/// Multiplies each of one set of rows by `operand_of(its expert)`, into another.
template <class OperandOf>
class RowProduct final : public GroupedMatmul {
 public:
  RowProduct(const SortedRows& x, OperandOf operand_of, const SortedRows& out)
      : x_(x), operand_of_(operand_of), out_(out) {}

  [[nodiscard]] Operand operand(int64_t group, int /*part*/) const override {
    return operand_of_(group);
  }
  void load(const Executor& executor, int64_t /*group*/, Range rows, Range depth,
            const Matrix& staged) const override {
    x_.read(executor, rows, depth, staged);
  }
  void store(const Executor& executor, int64_t /*group*/, Range rows, Range columns,
             std::span<const Matrix> sums) const override {
    out_.write(executor, rows, columns, sums[0]);
  }

 private:
  SortedRows x_;
  OperandOf operand_of_;
  SortedRows out_;
};

}  // namespace halmoe::internal::cpu
