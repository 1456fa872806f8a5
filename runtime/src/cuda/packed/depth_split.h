// A few rows times one matrix have too few columns to fill the device. Cut along its depth, the
// matrix is several experts, whose products are summed.
#pragma once

#include "runtime/src/cuda/packed/matrices.h"
#include "runtime/src/cuda/queue.h"

namespace halmoe::internal::cuda {

class DepthSplit {
 public:
  DepthSplit(Queue& queue, const RecordMatrices& whole);

  [[nodiscard]] bool suits(int64_t rows) const { return parts_ > 1 && rows <= kMostRows; }

  /// `type` is from `record_operand_type`. A row's bits are not those of the whole product.
  void multiply(Queue& queue, const Matrix& x, DType type, const std::optional<Matrix>& bias,
                const Matrix& out) const;

 private:
  /// Each row decodes the weights again.
  static constexpr int64_t kMostRows = 2;

  [[nodiscard]] Indices part_of_row(int64_t rows) const;

  int64_t parts_;
  RecordMatrices pieces_;
  Memory part_of_row_;  ///< Kept, because a launch to make it would cost what the split gains.
};

}  // namespace halmoe::internal::cuda
