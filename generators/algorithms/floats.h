// Conversions between storage and arithmetic types, and functions that keep NaN and infinity.
#pragma once

#include <Halide.h>

#include <numbers>

#include "halmoe/dtype.h"

namespace halmoe::algorithms {

using namespace Halide;

/// The exact value of a stored element, in the type that sums use.
inline Expr widen(DType dtype, const Expr& stored) {
  if (dtype == DType::bf16) return reinterpret<float>(cast<uint32_t>(stored) << 16);
  if (dtype == DType::f16) return cast<float>(reinterpret(Float(16), stored));
  return stored;
}

/// Rounds to nearest even, for storing.
inline Expr narrow(DType dtype, const Expr& value) {
  if (dtype != DType::f16 && dtype != DType::bf16) return value;
  const Expr bits = reinterpret<uint32_t>(value);
  // Rounding would turn some NaNs into zero or infinity, as Halide's own casts do.
  const Expr is_nan = reinterpret<int32_t>(bits & 0x7fffffff) > 0x7f800000;
  if (dtype == DType::f16) {
    return select(is_nan, cast<uint16_t>(0x7e00), reinterpret<uint16_t>(cast(Float(16), value)));
  }
  const Expr rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return cast<uint16_t>(select(is_nan, bits | 0x400000, rounded) >> 16);
}

/// The bits of |value|, which order as the magnitudes do, with infinity and then NaN on top.
inline Expr magnitude_bits(const Expr& value) {
  return reinterpret<int32_t>(value) & 0x7fffffff;
}

// Unlike Halide's min and max, these return a NaN `x`. They need strict floats.
inline Expr at_most(const Expr& x, const Expr& limit) {
  return select(x > limit, limit, x);
}

inline Expr at_least(const Expr& x, const Expr& limit) {
  return select(x < limit, limit, x);
}

/// 2^n, for an integer in [-126, 127].
inline Expr two_to(const Expr& n) {
  return reinterpret<float>(cast<uint32_t>(n + 127) << 23);
}

/// e^x for every float32. Halide's exp gives 0 for NaN, infinity and large arguments.
inline Expr exponential(const Expr& x) {
  // Past these bounds the result is 0 or infinity anyway.
  const Expr bounded = at_least(at_most(x, 89.0f), -104.0f);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const float shifter = 12582912.0f;
  const Expr shifted = bounded * std::numbers::log2e_v<float> + shifter;
  const Expr whole = shifted - shifter;
  // ln 2 in two parts; the first is short enough for an exact product.
  const Expr rest = (bounded - whole * (355.0f / 512)) + whole * 2.12194440e-4f;
  Expr series = 1.0f / 5040;
  for (const float factorial : {720.0f, 120.0f, 24.0f, 6.0f, 2.0f, 1.0f, 1.0f}) {
    series = series * rest + 1.0f / factorial;
  }
  // Two factors, because one cannot reach the subnormals or 2^128.
  const Expr power =
      cast<int32_t>(reinterpret<int16_t>(cast<uint16_t>(reinterpret<uint32_t>(shifted))));
  // Halide's default mode would cancel the shifter, and with it the series.
  return strict_float(series * two_to(power >> 1) * two_to(power - (power >> 1)));
}

inline Expr sigmoid(const Expr& x) {
  return 1.0f / (1.0f + exponential(-x));
}

/// The standard normal distribution function. Halide's erf overflows to NaN far from 0.
inline Expr normal_cdf(const Expr& x) {
  return 0.5f + 0.5f * erf(at_least(at_most(x * 0.70710678f, 6.0f), -6.0f));
}

}  // namespace halmoe::algorithms
