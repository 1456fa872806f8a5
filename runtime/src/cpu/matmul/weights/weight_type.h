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
  kWideBlocks = 1 << 4,    ///< q8_0 and int8
  kFloatBlocks = 1 << 5,   ///< FP8
  /// Quantised, with rows or groups that are no whole steps of a block panel.
  kRaggedBlocks = 1 << 6,
};

struct WeightType {
  WeightKind kind = kFloatWeights;
  /// What a weight counts for when tiles are cut to fit the cache.
  int bytes = 4;
  std::optional<layouts::Encoding> encoding;
  /// The weights of one column that cannot be taken apart.
  int block_depth = 1;

  static constexpr WeightType in_place(DType dtype) {
    return {dtype == DType::bf16 ? kBf16InPlace : kFloatWeights, size_of(real_type(dtype))};
  }
};

}  // namespace halmoe::internal::cpu
