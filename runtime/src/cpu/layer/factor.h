// A factor of an adapter as the low-rank kernels take it: for each expert, a float32 matrix of
// r x width, whose rows are dense and have room for whole granules of columns.
#pragma once

#include <optional>
#include <span>

#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {

/// A matrix for each expert.
struct MatrixStack {
  Matrix first;
  int64_t count = 0;
  int64_t stride = 0;

  static MatrixStack of(const ConstTensor& tensor);

  [[nodiscard]] MatrixStack transposed() const { return {first.transposed(), count, stride}; }
  [[nodiscard]] Matrix at(int64_t expert) const;
  /// The same row of every matrix.
  [[nodiscard]] Matrix across(int64_t row) const;
};

class Factor {
 public:
  /// `a` is [E, r, K], and is read and written where it lies if it can be.
  static Factor of_a(Call& call, const ConstTensor& a, const std::optional<Tensor>& gradient);
  /// `b` is [E, N, r]. A granule of its columns may start anywhere, as the up half's do.
  static Factor of_b(Call& call, const ConstTensor& b, const std::optional<Tensor>& gradient);

  /// Afterwards `at` serves the experts that are marked.
  void load(const Executor& executor, std::span<const bool> is_used) const;
  [[nodiscard]] Matrix at(int64_t expert) const { return values_.at(expert); }

  /// Where to write the gradient, if one is wanted. An expert's may take the place of its values.
  [[nodiscard]] const std::optional<MatrixStack>& gradient() const { return gradient_; }
  /// Call it once every expert's is written.
  void store_gradient(const Executor& executor) const;

 private:
  Factor(Call& call, const MatrixStack& given, const std::optional<MatrixStack>& wanted,
         bool may_stay);

  MatrixStack given_;
  MatrixStack values_;
  std::optional<MatrixStack> wanted_;
  std::optional<MatrixStack> gradient_;
};

}  // namespace halmoe::internal::cpu
