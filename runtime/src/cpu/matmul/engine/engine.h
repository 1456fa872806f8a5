// The grouped matmul under every operation. Consecutive rows form groups, and each group has its
// own weights. An operation says where rows come from and where their sums go; the engine cuts the
// work into tasks, and calls the kernels piece by piece with 64-bit addresses.
#pragma once

#include <optional>
#include <span>

#include "runtime/src/cpu/matmul/select.h"

namespace halmoe::internal::cpu {

/// The right-hand side of one group.
struct Operand {
  WeightView weights;          ///< depth x columns
  std::optional<Matrix> bias;  ///< 1 x columns
  /// The operand is then the transpose of `weights`, which are quantised or packed.
  bool is_transposed = false;

  [[nodiscard]] int64_t depth() const {
    return is_transposed ? weights.columns() : weights.depth();
  }
};

struct MatmulShape {
  Choices choices;  ///< For each part. They stage rows in one type.
  int64_t groups;
  int64_t rows;   ///< The most that all groups hold together.
  int64_t depth;  ///< The most that any operand has.
  int64_t columns;
  int parts = 1;
  DType sum_type = DType::f32;  ///< float64 for weights of that precision.
  int64_t widened_bytes = 0;    ///< What `transposing_bytes` gives, if operands are transposed.
};

/// Its functions run inside tasks, on any thread, and must not throw.
class GroupedMatmul {
 public:
  GroupedMatmul() = default;
  GroupedMatmul(const GroupedMatmul&) = delete;
  GroupedMatmul& operator=(const GroupedMatmul&) = delete;
  virtual ~GroupedMatmul() = default;

  /// A group's parts have the same depth.
  [[nodiscard]] virtual Operand operand(int64_t group, int part) const = 0;

  /// Writes a block of the left-hand side into `staged`, which is of the path's type.
  virtual void load(const Executor& executor, int64_t group, Range rows, Range depth,
                    const Matrix& staged) const = 0;

  /// May add to one part's block, once its products are summed and before it is stored or left at
  /// its destination. `columns` starts at a granule, and the rows have room for whole ones.
  virtual void add_terms(const Executor& /*executor*/, int64_t /*group*/, int /*part*/,
                         Range /*rows*/, Range /*columns*/, const Matrix& /*sums*/) const {}

  /// Takes a finished block, one matrix for each part, while it is in cache. `columns`
  /// starts at a granule, and the sums' rows may be read on to the end of one.
  virtual void store(const Executor& executor, int64_t group, Range rows, Range columns,
                     std::span<const Matrix> sums) const = 0;

  /// If `store` would only copy the block, where to. The kernels may then write it there instead.
  [[nodiscard]] virtual std::optional<Matrix> destination(int64_t /*group*/, Range /*rows*/,
                                                          Range /*columns*/) const {
    return std::nullopt;
  }
};

/// The plain case: row i of one matrix gives row i of another.
class RowsInOrder : public GroupedMatmul {
 public:
  RowsInOrder(const Matrix& x, const Matrix& out) : x_(x), out_(out) {}

  void load(const Executor& executor, int64_t /*group*/, Range rows, Range depth,
            const Matrix& staged) const override {
    copy(executor, x_.block(rows, depth), staged);
  }

  void store(const Executor& executor, int64_t /*group*/, Range rows, Range columns,
             std::span<const Matrix> sums) const override {
    copy(executor, sums[0], out_.block(rows, columns));
  }

  /// Beside products of bfloat16 a copy of the sums is felt. Beside slower ones, it is better that
  /// the sums stay in the task's own memory between depth blocks.
  [[nodiscard]] std::optional<Matrix> destination(int64_t /*group*/, Range rows,
                                                  Range columns) const override {
    if (x_.dtype != DType::bf16) return std::nullopt;
    return out_.block(rows, columns);
  }

 private:
  Matrix x_;
  Matrix out_;
};

/// The bytes that a task keeps for itself.
struct TaskMemory {
  int64_t staged_rows = 0;
  int64_t row_notes = 0;
  int64_t sums = 0;
  int64_t panels = 0;

  [[nodiscard]] int64_t total() const { return staged_rows + row_notes + sums + panels; }
};

/// How one group divides into tasks.
struct GroupTasks {
  int64_t end;  ///< Of its tasks, among those of all groups.
  int64_t slice_columns = 0;
};

class MatmulEngine {
 public:
  /// Takes the workspace for any of `shapes`, so that `run` cannot fail.
  MatmulEngine(Call& call, std::initializer_list<MatmulShape> shapes);

  /// `ends` holds each group's end row. The bits of a sum do not depend on the threads; under
  /// a batch-invariant choice, they depend on nothing but the row and the weights.
  void run(const GroupedMatmul& matmul, const MatmulShape& shape,
           std::span<const int32_t> ends) const;

 private:
  Executor executor_;
  TaskMemory per_worker_;
  std::span<std::byte> worker_memory_;
  std::span<GroupTasks> group_tasks_;
};

}  // namespace halmoe::internal::cpu
