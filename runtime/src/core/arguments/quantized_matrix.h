// One matrix of a QuantizedTensor, or a block of one.
#pragma once

#include "halmoe/quantized.h"
#include "runtime/src/core/matrix.h"

namespace halmoe::internal {

/// The factors of a whole matrix, where they lie apart from its codes.
struct ScalesApart {
  /// Weight (n, k) has the scale at (n / block.rows, k / block.columns). The last blocks of either
  /// axis may be short.
  Matrix scales;
  /// As `scales`, for weight = (code - zero) * scale. They are int8 for the int8 format, and else
  /// uint8. If the tensor has none, one element repeats: 0 for int8, and else 8.
  Matrix zeros;
  Matrix global_scale;  ///< One element, which is 1 in every format but nvfp4.
  ScaleBlock block;
  /// Whether those two are the tensor's own. Their defaults are on the host.
  bool has_zeros = false;
  bool has_global_scale = false;
  /// Where in the whole matrix the view starts.
  int64_t first_row = 0;
  int64_t first_value = 0;
};

struct QuantizedMatrix {
  /// Dense rows of blocks, or of codes, always as uint8. int8's codes are in two's complement.
  Matrix bytes;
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
