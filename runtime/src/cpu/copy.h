// Moves and converts matrices of any strides.
#pragma once

#include "runtime/src/core/matrix.h"

namespace halmoe::internal::cpu {

/// Copies between matrices of one shape and any strides. The dtypes are the same, or one is
/// float32 and the other half precision, or they go from float16 to bfloat16.
void copy(const Executor& executor, const Matrix& from, const Matrix& to);

void fill_with_zeros(const Executor& executor, const Matrix& out);

/// A dense matrix in the call's workspace.
Matrix scratch_matrix(Call& call, DType dtype, int64_t rows, int64_t columns);

/// `source` itself if it has dense rows of `dtype`, or else such a copy in the workspace.
Matrix with_dense_rows(Call& call, const Matrix& source, DType dtype);

/// Lets a kernel that needs dense rows write a matrix of any strides, a block of rows at a time.
class DenseOutput {
 public:
  DenseOutput(Call& call, const Matrix& target, int64_t most_rows);
  DenseOutput(Call& call, const Matrix& target) : DenseOutput(call, target, target.rows) {}

  /// Where to write these rows. Call `finish` with the same rows afterwards.
  [[nodiscard]] Matrix rows(Range range) const;
  void finish(const Executor& executor, Range range) const;

  [[nodiscard]] Matrix all() const { return rows({0, target_.rows}); }
  void finish(const Executor& executor) const { finish(executor, {0, target_.rows}); }

 private:
  Matrix target_;
  Matrix staging_;
};

}  // namespace halmoe::internal::cpu
