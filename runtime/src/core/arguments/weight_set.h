// Reduces each kind of Weights to one checked view.
#pragma once

#include <optional>
#include <span>

#include "halmoe/weights.h"
#include "runtime/src/core/arguments/packed_state.h"
#include "runtime/src/core/arguments/quantized_matrix.h"

namespace halmoe::internal {

/// Valid while the Weights are.
class WeightSet {
 public:
  /// `axes` spells the expected shape in letters, as in "[E, D, H]". With a `rank` of 2, the
  /// weights are one matrix, which counts as one expert.
  WeightSet(const Checker& check, const char* name, const Weights& weights, const char* axes,
            int rank = 3);

  /// That of a list counts its entries as an axis.
  static int rank_of(const Weights& weights);
  /// That of a list is its first entry's.
  static Device device_of(const Weights& weights);

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] Device device() const { return device_; }
  /// Whether they are floats where the caller holds them, and so neither quantised nor packed.
  [[nodiscard]] bool is_floats() const { return !tensors_.empty(); }

  /// Three axes, the expert first.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  /// Null unless the weights are packed, in which case they have none of the next five.
  [[nodiscard]] const std::shared_ptr<const PackedState>& packed() const { return packed_; }
  [[nodiscard]] DType dtype() const { return stored(0).dtype(); }
  [[nodiscard]] std::optional<QuantFormat> format() const;
  /// The first is for floats, and the second for a weight that has a format.
  [[nodiscard]] Matrix matrix(int64_t expert) const;
  [[nodiscard]] QuantizedMatrix quantized(int64_t expert) const {
    return QuantizedMatrix::of(quantized_[is_list_ ? expert : 0], is_list_ ? 0 : expert);
  }
  /// On a device, where the weights are one tensor of floats.
  [[nodiscard]] const ConstTensor& stacked() const { return tensors_.front(); }

  /// Throws a type error if the weight is quantised or packed, which ends in `why`.
  void require_floats(const Checker& check, const char* why) const;

  /// Throws if the weights are packed in a layout that the call's kernels do not read.
  void check_suits(const Call& call) const {
    if (packed_) packed_->check_suits(call);
  }

  /// Throws if `out` overlaps any matrix.
  void check_apart(const Checker& check, Name out_name, const ConstTensor& out) const;

 private:
  template <class Entry>
  void check_entries(const Checker& check, std::span<const Entry> entries, const char* axes,
                     int rank);
  [[nodiscard]] const ConstTensor& stored(std::size_t position) const {
    return quantized_.empty() ? tensors_[position] : quantized_[position].data();
  }
  [[nodiscard]] Name name_at(std::size_t position) const;

  const char* name_;
  Device device_;
  bool is_list_ = false;
  std::span<const ConstTensor> tensors_;  ///< Either this is empty, or the next.
  std::span<const QuantizedTensor> quantized_;
  std::shared_ptr<const PackedState> packed_;
  Dims shape_;
};

}  // namespace halmoe::internal
