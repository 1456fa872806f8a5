// out[e] = transpose(x[rows of e]) @ grad[rows of e], on the grouped matmul. The engine's rows are
// the result's, and a group's depth is its count of routed rows.
#pragma once

#include "runtime/src/cpu/matmul/engine/engine.h"

namespace halmoe::internal::cpu {

class WeightGradient {
 public:
  /// `out` is [E, K, N], or [E, N] for a K of 1. No group has more than `most_rows` rows. Without
  /// an `out`, `run` does nothing. `choice` must serve both `x` and `grad` as weights.
  WeightGradient(Call& call, const Choice& choice, const std::optional<Tensor>& out,
                 int64_t most_rows);

  /// What `run` needs of its engine.
  [[nodiscard]] const MatmulShape& shape() const { return shape_; }

  /// Writes the matrices from `first_group` on, one for each of `ends`.
  void run(const MatmulEngine& engine, const Matrix& x, const Matrix& grad, int64_t first_group,
           std::span<const int32_t> ends) const;

 private:
  class Product;

  Matrix first_;  ///< Of the result's matrices, as it is computed.
  int64_t group_stride_ = 0;
  /// Columns of `out` are contiguous, so x and grad swap places and the stores stay dense.
  bool is_transposed_ = false;
  MatmulShape shape_;
  std::span<int32_t> result_ends_;
};

}  // namespace halmoe::internal::cpu
