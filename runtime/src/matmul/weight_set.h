// Reduces each kind of Weights to one checked view.
#pragma once

#include <span>

#include "halmoe/weights.h"
#include "runtime/src/core/matrix.h"

namespace halmoe::internal {

/// Valid while the Weights are.
class WeightSet {
 public:
  /// `axes` spells the expected shape in letters, as in "[E, D, H]".
  WeightSet(const Checker& check, const char* name, const Weights& weights, const char* axes);

  /// Three axes, the expert first.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] DType dtype() const { return tensors_.front().dtype(); }
  [[nodiscard]] Matrix matrix(int64_t expert) const;

  /// Throws if `out` overlaps any matrix.
  void check_apart(const Checker& check, Name out_name, const ConstTensor& out) const;

 private:
  [[nodiscard]] Name name_at(std::size_t position) const;

  const char* name_;
  bool is_list_ = false;
  std::span<const ConstTensor> tensors_;
  Dims shape_;
};

}  // namespace halmoe::internal
