// What `precision` comes to for one call.
#pragma once

#include <optional>

#include "halmoe/dtype.h"
#include "halmoe/precision.h"

namespace halmoe::internal {

/// The ways in which activations are, or may be, rounded before a product.
struct Rounding {
  bool to_bfloat16 = false;
  bool to_int8 = false;
  /// `int8_activations` means int8 under weights of fewer than 8 bits, and under no others.
  bool demands_int8_under_narrow_weights = false;

  [[nodiscard]] constexpr bool permits(Rounding other) const {
    return (to_bfloat16 || !other.to_bfloat16) && (to_int8 || !other.to_int8);
  }
};

/// What may happen to the activations, for an `x` of this type.
constexpr Rounding rounding_for(std::optional<Precision> precision, DType x,
                                bool int8_activations = false) {
  return {.to_bfloat16 = precision ? *precision != Precision::float32 : x == DType::bf16,
          .to_int8 = int8_activations || precision == Precision::int8,
          .demands_int8_under_narrow_weights = int8_activations};
}

}  // namespace halmoe::internal
