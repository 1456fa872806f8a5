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

  [[nodiscard]] constexpr bool permits(Rounding other) const {
    return (to_bfloat16 || !other.to_bfloat16) && (to_int8 || !other.to_int8);
  }
};

/// What may happen to the activations, for an `x` of this type.
constexpr Rounding rounding_for(std::optional<Precision> precision, DType x) {
  return {.to_bfloat16 = precision ? *precision != Precision::float32 : x == DType::bf16,
          .to_int8 = precision == Precision::int8};
}

}  // namespace halmoe::internal
