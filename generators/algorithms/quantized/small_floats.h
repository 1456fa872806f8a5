// The exact values of the narrow floats that quantised formats use. Each takes its bits as uint32.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

/// A sign, `exponent` bits with the usual bias, and `mantissa` bits. Every code is finite.
inline Expr widen_small_float(const Expr& bits, int exponent, int mantissa) {
  const int bias = (1 << (exponent - 1)) - 1;
  const Expr size = cast<int32_t>(bits & ((1 << (exponent + mantissa)) - 1));
  const Expr normal = (size << (23 - mantissa)) + ((127 - bias) << 23);
  const Expr subnormal = cast<float>(size) * std::ldexp(1.0f, 1 - bias - mantissa);
  const Expr sign = bits >> (exponent + mantissa) << 31;
  return reinterpret<float>(
      select(size < (1 << mantissa), reinterpret<uint32_t>(subnormal), cast<uint32_t>(normal)) |
      sign);
}

inline Expr widen_e2m1(const Expr& bits) {
  return widen_small_float(bits, 2, 1);
}

/// e4m3fn, whose largest code is NaN.
inline Expr widen_e4m3(const Expr& bits) {
  const Expr finite = reinterpret<uint32_t>(widen_small_float(bits, 4, 3));
  return reinterpret<float>(select((bits & 0x7f) == 0x7f, Expr(0x7fc00000U), finite));
}

/// The same value divided by this, in a third of the operations where a CPU converts float16.
inline constexpr float kE4m3OverFloat16 = 256;

inline Expr e4m3_as_float16_bits(const Expr& byte) {
  // The shift leaves a copy of the sign on top of the exponent. Only NaN carries a one up there.
  const Expr moved = reinterpret<uint16_t>(cast<int16_t>(reinterpret<int8_t>(byte)) << 7);
  const Expr finite = moved & cast<uint16_t>(0xbf80);
  return finite | ((finite + 0x80) & 0x4000);
}

/// 2^(bits - 127), or NaN for 255.
inline Expr widen_e8m0(const Expr& bits) {
  return reinterpret<float>((bits << 23) | select(bits == 0 || bits == 255, Expr(1U << 22), 0));
}

/// 2^(bits - 128), or NaN for 255, which ggml counts as invalid.
inline Expr half_of_e8m0(const Expr& bits) {
  // The first term is the larger for subnormals. With a select, LLVM would fail under AVX-VNNI.
  const Expr next = cast<int32_t>(bits) + 1;
  return reinterpret<float>(max(next << 21, (next - 2) << 23) | ((next >> 8) * 0x00c00000));
}

}  // namespace halmoe::algorithms
