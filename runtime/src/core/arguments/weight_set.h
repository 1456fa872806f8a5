// Reduces each kind of Weights to one checked view.
#pragma once

#include <optional>
#include <span>

#include "halmoe/weights.h"
#include "runtime/src/core/arguments/quantized_matrix.h"

namespace halmoe::internal {

/// Valid while the Weights are.
class WeightSet {
 public:
  /// `axes` spells the expected shape in letters, as in "[E, D, H]".
  WeightSet(const Checker& check, const char* name, const Weights& weights, const char* axes);

  /// Three axes, the expert first.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] DType dtype() const { return stored(0).dtype(); }
  [[nodiscard]] std::optional<QuantFormat> format() const;
  /// The first is for floats, and the second for a weight that has a format.
  [[nodiscard]] Matrix matrix(int64_t expert) const;
  [[nodiscard]] QuantizedMatrix quantized(int64_t expert) const {
    return QuantizedMatrix::of(quantized_[is_list_ ? expert : 0], is_list_ ? 0 : expert);
  }
  /// On a device, where the weights are one tensor of floats.
  [[nodiscard]] const ConstTensor& stacked() const { return tensors_.front(); }

  /// Throws a type error if the weight is quantised, which ends in `why`.
  void refuse_quantized(const Checker& check, const char* why) const;

  /// Throws if `out` overlaps any matrix.
  void check_apart(const Checker& check, Name out_name, const ConstTensor& out) const;

 private:
  template <class Entry>
  void check_entries(const Checker& check, std::span<const Entry> entries, const char* axes);
  [[nodiscard]] const ConstTensor& stored(std::size_t position) const {
    return quantized_.empty() ? tensors_[position] : quantized_[position].data();
  }
  [[nodiscard]] Name name_at(std::size_t position) const;

  const char* name_;
  bool is_list_ = false;
  std::span<const ConstTensor> tensors_;  ///< Either this is empty, or the next.
  std::span<const QuantizedTensor> quantized_;
  Dims shape_;
};

}  // namespace halmoe::internal
