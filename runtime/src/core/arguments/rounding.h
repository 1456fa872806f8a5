// What `precision` comes to for one call.
#pragma once

namespace halmoe::internal {

/// The ways in which activations are, or may be, rounded before a product.
struct Rounding {
  bool to_bfloat16 = false;
  bool to_int8 = false;
  /// `int8_activations` leaves q8_0 alone, where the precision "int8" does not.
  bool spares_8_bit_weights = false;

  [[nodiscard]] constexpr bool permits(Rounding other) const {
    return (to_bfloat16 || !other.to_bfloat16) && (to_int8 || !other.to_int8);
  }
};

}  // namespace halmoe::internal
