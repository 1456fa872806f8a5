// The products of a low-rank adapter, on a run of experts. One side of each is too short for the
// matmul engine's tiles, or to repay its packing. They cost so little that all are in float32.
#pragma once

#include "runtime/src/cpu/layer/expert_runs.h"
#include "runtime/src/cpu/layer/factor.h"

namespace halmoe::internal::cpu {

/// The rows of a run, of any float type and strides.
struct RoutedRows {
  Matrix matrix;
  /// Unless it is 0, the matrix has a row for each token, and a token so many assignments.
  int64_t top_k = 0;

  [[nodiscard]] RoutedRows column_block(Range columns) const {
    return {matrix.column_block(columns), top_k};
  }
};

/// out = start + narrow @ wide, on one core. The last three have room for whole granules.
void add_low_rank(const Executor& serial, const Matrix& narrow, const Matrix& wide,
                  const Matrix& start, const Matrix& out);

class LowRankProducts {
 public:
  /// For rows of up to `most_columns`.
  LowRankProducts(Call& call, int64_t most_columns);

  /// Workspace for what `narrow` writes.
  static Matrix scratch_for_narrow_rows(Call& call, int64_t rows, int64_t rank);

  /// out = scale * rows @ transpose(factor[e]).
  void narrow(const Run& run, const RoutedRows& rows, const Factor& factor, float scale,
              const Matrix& out) const;
  /// out[e] = transpose(narrow) @ rows, over each expert's rows.
  void sum_over_rows(const Run& run, const Matrix& narrow, const RoutedRows& rows,
                     const MatrixStack& out) const;

 private:
  /// A float32 copy of some rows, in the worker's own memory.
  [[nodiscard]] Matrix staged(const Run& run, const RoutedRows& rows, Range range,
                              int worker) const;

  const Executor& executor_;
  Matrix tiles_;  ///< A row of it for each worker.
};

}  // namespace halmoe::internal::cpu
