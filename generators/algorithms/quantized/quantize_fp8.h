// One block of floats to FP8 (e4m3fn), with its scale. This needs strict floats, and finite values.
#pragma once

#include <limits>

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct QuantizeFp8 {
  Var index{"index"};
  RDom all;
  Func peak{"peak"}, scale{"scale"}, codes{"codes"};
};

/// The bits of the nearest e4m3fn number, with ties to even, for |value| below 464.
inline Expr nearest_fp8(const Expr& value) {
  constexpr int kDroppedBits = 23 - 3;
  constexpr int kBiasChange = (127 - 7) << 3;
  const Expr bits = magnitude_bits(value);
  const Expr rounded = bits + ((1 << (kDroppedBits - 1)) - 1) + ((bits >> kDroppedBits) & 1);
  // Below 2^-6 the numbers are multiples of 2^-9, and their bits are the multiple.
  const Expr size = select(abs(value) < 1.0f / 64, cast<int32_t>(round(abs(value) * 512)),
                           (rounded >> kDroppedBits) - kBiasChange);
  return cast<uint8_t>(select(value < 0.0f, size | 0x80, size));
}

/// codes(i) and scale(0), from `count` of values(i). The largest value takes the largest code.
inline QuantizeFp8 quantize_fp8(const Func& values, const Expr& count) {
  constexpr float kLargestFp8 = 448;
  QuantizeFp8 s;
  s.all = RDom(0, count, "all");
  s.peak() = 0;
  s.peak() = max(s.peak(), magnitude_bits(values(s.all)));
  // A subnormal scale would have too few bits, and a thread may take it for zero.
  const Expr scale =
      max(reinterpret<float>(s.peak()) / kLargestFp8, std::numeric_limits<float>::min());
  s.scale(Var("only")) = scale;
  s.codes(s.index) = nearest_fp8(values(s.index) / scale);
  return s;
}

}  // namespace halmoe::algorithms
