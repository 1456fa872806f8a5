// Weights that a task reads next. A kernel fetches them while it multiplies by others.
#pragma once

#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {

/// Equally spaced runs of bytes.
struct Upcoming {
  const std::byte* data = nullptr;
  int64_t runs = 0;
  int64_t run_bytes = 0;
  int64_t stride_bytes = 0;

  /// Nothing, unless the matrix is contiguous one way or the other.
  static Upcoming of(const Matrix& weights) {
    const Matrix rows = weights.column_stride == 1 ? weights : weights.transposed();
    if (rows.column_stride != 1) return {};
    const int bytes = size_of(rows.dtype);
    return {rows.data, rows.rows, rows.columns * bytes, rows.row_stride * bytes};
  }

  [[nodiscard]] int64_t bytes() const { return runs * run_bytes; }
};

}  // namespace halmoe::internal::cpu
