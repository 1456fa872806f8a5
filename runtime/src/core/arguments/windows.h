// Dimension numbers, checked and put in terms that scatter and gather share.
//
// The *operand* is the tensor that indices point into. The *sequence* holds one window for each
// index vector: scatter reads it, and gather writes it. The axes of `index` but the index vector's
// are the *batch* axes.
#pragma once

#include "halmoe/xla.h"
#include "runtime/src/core/checker.h"

namespace halmoe::internal::xla {

inline constexpr int kNoAxis = -1;

struct Windows {
  ConstTensor index;
  /// The rank of `index` if the index vector is implicit.
  int vector_axis = 0;
  /// The operand axis of each component of an index vector.
  Dims start_map;
  OutOfBounds out_of_bounds = OutOfBounds::clip;
  Dims sequence_shape;

  // By operand axis.
  Dims operand_shape;
  Dims sizes;
  Dims window_in_sequence;  ///< kNoAxis where the sequence leaves the axis out.

  // By batch axis.
  Dims batch_shape;
  Dims batch_in_sequence;
  Dims batch_in_operand;  ///< kNoAxis but for batching dimensions.
};

inline bool contains(const Dims& axes, int64_t axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

/// Whether a scatter is in place.
inline bool is_same_view(const ConstTensor& a, const ConstTensor& b) {
  if (a.data() != b.data() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

/// These check every constraint of the specification but those on the result.
Windows scatter_windows(const Checker& check, const ConstTensor& dst, const ConstTensor& index,
                        const ConstTensor& src, const XlaScatterOptions& options);
Windows gather_windows(const Checker& check, const ConstTensor& src, const ConstTensor& index,
                       const XlaGatherOptions& options);

/// Under OutOfBounds::error, throws unless every window fits the operand called `operand`.
void check_starts(const Checker& check, const Windows& windows, const char* operand);

}  // namespace halmoe::internal::xla
