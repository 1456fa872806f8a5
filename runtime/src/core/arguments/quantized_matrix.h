// One matrix of a QuantizedTensor, or a block of one.
#pragma once

#include "halmoe/quantized.h"
#include "runtime/src/core/matrix.h"

namespace halmoe::internal {

/// The factors of a whole matrix, where they lie apart from its codes.
struct ScalesApart {
  Matrix scales;
  Matrix zeros;         ///< As `scales`. One element repeats if the tensor has none.
  Matrix global_scale;  ///< One element.
  ScaleBlock block;
  /// Where in the whole matrix the view starts.
  int64_t first_row = 0;
  int64_t first_value = 0;
};

struct QuantizedMatrix {
  Matrix bytes;  ///< Dense rows of blocks, or of codes.
  QuantFormat format;
  int64_t values;  ///< In a row.
  std::optional<ScalesApart> apart;

  /// `index` counts through the axes before the last two.
  static QuantizedMatrix of(const QuantizedTensor& tensor, int64_t index);

  /// `depth` is whole blocks, or whole bytes of codes.
  [[nodiscard]] QuantizedMatrix block(Range rows, Range depth) const;
};

/// Throws unless every array of `weights` is on the operation's device, and within its limits.
void check_planes(const Checker& check, Name name, const QuantizedTensor& weights);

/// Throws if `out` overlaps any array of `weights`.
void check_apart(const Checker& check, Name out_name, const ConstTensor& out, Name name,
                 const QuantizedTensor& weights);

}  // namespace halmoe::internal
