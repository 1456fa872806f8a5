// Arithmetic on two 16-bit floats in one word. Each operation is one instruction on a device, and
// a pass selects it by the name that stands for its definition here.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

inline Expr half_of(const Expr& word, const Expr& half) {
  return cast<uint16_t>(word >> cast<uint32_t>(16 * half));
}

inline Expr in_both_halves(uint32_t half) {
  return Expr(half * 0x10001U);
}

class PairArithmetic {
 public:
  /// Where `is_named`, only a kernel that SelectPairInstructions goes over may use the results.
  PairArithmetic(DType type, bool is_named) : type_(type), is_named_(is_named) {}

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] int mantissa_bits() const { return type_ == DType::bf16 ? 7 : 10; }
  [[nodiscard]] int exponent_bias() const { return type_ == DType::bf16 ? 127 : 15; }

  /// The bits of a value that the type holds exactly.
  [[nodiscard]] uint32_t bits_of(double value) const {
    return type_ == DType::bf16 ? bfloat16_t(value).to_bits() : float16_t(value).to_bits();
  }
  [[nodiscard]] Expr constant(double value) const { return in_both_halves(bits_of(value)); }

  [[nodiscard]] Expr masked_xor(const Expr& word, const Expr& mask, const Expr& flips) const {
    return is_named_ ? named("masked_xor", {word, mask, flips}) : (word & mask) ^ flips;
  }

  /// Each nibble of the low half of `picks` picks one of the eight bytes, or with its top bit set,
  /// that byte's sign in every bit.
  [[nodiscard]] Expr permute(const Expr& low, const Expr& high, const Expr& picks) const {
    if (is_named_) return named("permute_bytes", {low, high, picks});
    Expr result = cast<uint32_t>(0);
    for (int i = 0; i < 4; ++i) {
      const Expr pick = picks >> (4 * i);
      const Expr byte = (select((pick & 4) == 0, low, high) >> ((pick & 3) * 8)) & 0xff;
      result = result | (select((pick & 8) == 0, byte, (byte >> 7) * 0xff) << (8 * i));
    }
    return result;
  }

  [[nodiscard]] Expr repeat(const Expr& word, const Expr& half) const {
    if (!is_named_) return join(half_of(word, half), half_of(word, half));
    return select(half == 0, named("repeat_low", {word}), named("repeat_high", {word}));
  }

  [[nodiscard]] Expr round(const Expr& low, const Expr& high) const {
    if (is_named_) return named("round_" + suffix(), {low, high});
    return join(narrow(type_, low), narrow(type_, high));
  }

  [[nodiscard]] Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) const {
    if (is_named_) return named("multiply_add_" + suffix(), {a, b, c});
    const auto of = [&](int half) {
      return cast<float>(exact(a, half) * exact(b, half) + exact(c, half));
    };
    return round(of(0), of(1));
  }
  [[nodiscard]] Expr multiply(const Expr& a, const Expr& b) const {
    return multiply_add(a, b, in_both_halves(0x8000));
  }
  [[nodiscard]] Expr add(const Expr& a, const Expr& b) const {
    return multiply_add(a, constant(1), b);
  }
  [[nodiscard]] Expr subtract(const Expr& a, const Expr& b) const {
    return multiply_add(b, constant(-1), a);
  }

 private:
  static Expr named(const std::string& name, const std::vector<Expr>& arguments) {
    return Internal::Call::make(UInt(32), name, arguments, Internal::Call::PureExtern);
  }
  static Expr join(const Expr& low, const Expr& high) {
    return cast<uint32_t>(low) | (cast<uint32_t>(high) << 16);
  }
  [[nodiscard]] std::string suffix() const { return type_ == DType::bf16 ? "bf16x2" : "f16x2"; }

  /// Subnormals are taken from their bits, since a device's float32 flushes them.
  [[nodiscard]] Expr exact(const Expr& word, int half) const {
    const Expr bits = half_of(word, half);
    const Expr size = cast<int32_t>(bits & 0x7fff);
    const Expr subnormal = cast<double>(select(bits < 0x8000, size, -size)) *
                           Expr(std::ldexp(1.0, 1 - exponent_bias() - mantissa_bits()));
    return select(size < (1 << mantissa_bits()), subnormal, cast<double>(widen(type_, bits)));
  }

  DType type_;
  bool is_named_;
};

}  // namespace halmoe::algorithms
