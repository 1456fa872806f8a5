// What decides which paths can multiply by some weights.
#pragma once

#include <optional>

#include "layouts/block_layout.h"
#include "runtime/src/core/dtypes.h"

namespace halmoe::internal::cpu {

/// Bits, so that a path can serve several.
enum WeightKind : std::uint8_t {
  kFloatWeights = 1 << 0,  ///< Any other floats, in place or in panels
  kBf16InPlace = 1 << 1,
  kPairPanels = 1 << 2,
  kNarrowBlocks = 1 << 3,  ///< Quantised to under 8 bits
  kWideBlocks = 1 << 4,
};

struct WeightType {
  WeightKind kind = kFloatWeights;
  /// What a weight counts for when tiles are cut to fit the cache.
  int bytes = 4;
  std::optional<QuantFormat> format;

  static constexpr WeightType in_place(DType dtype) {
    return {dtype == DType::bf16 ? kBf16InPlace : kFloatWeights, size_of(real_type(dtype))};
  }
  /// q8_0 takes a little over one byte for each weight.
  static constexpr WeightType of_blocks(QuantFormat format) {
    return {layouts::layout_of(format).takes_int8_rows() ? kNarrowBlocks : kWideBlocks, 2, format};
  }

  /// The weights of one column that cannot be taken apart.
  [[nodiscard]] constexpr int block_depth() const {
    return format ? layouts::layout_of(*format).values : 1;
  }
};

}  // namespace halmoe::internal::cpu
