// One task of the grouped matmul: a block of one group's rows, times a slice of its columns.
#pragma once

#include "runtime/src/matmul/engine.h"

namespace halmoe::internal {

class Task {
 public:
  static schedules::cpu::TaskMemory memory_for(const MatmulShape& shape);

  Task(const Executor& serial, const schedules::cpu::TaskMemory& sizes, std::byte* memory);

  void run(const GroupedMatmul& matmul, int parts, int64_t group, Range rows, Range columns) const;

 private:
  /// sums = start + x * weights, over one depth block.
  struct Piece {
    Matrix x;
    Matrix start;
    Matrix sums;

    [[nodiscard]] Piece column_block(Range columns) const;
  };

  [[nodiscard]] Matrix start_from(const std::optional<Matrix>& bias, Range columns,
                                  const Matrix& sums) const;
  void multiply(const Piece& piece, const Panels& weights) const;
  void multiply(const Piece& piece, const Matrix& weights) const;
  [[nodiscard]] int64_t multiply_in_place(const Piece& piece, const Matrix& weights) const;
  void launch_tiles(auto kernel, const Piece& piece, auto weights, int64_t first_row,
                    int64_t height, int64_t tiles) const;

  const Executor& executor_;
  std::byte* staged_rows_;
  std::byte* sums_;
  std::byte* panels_;
};

}  // namespace halmoe::internal
