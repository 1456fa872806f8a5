// Floats to blocks, on a run of whole blocks. These need strict floats.
#pragma once

#include "generators/algorithms/floats.h"
#include "layouts/block_layout.h"

namespace halmoe::algorithms {

struct Largest {
  RDom all;
  Func largest{"largest"}, out{"magnitude"};
};

/// The largest `magnitude_bits` in values(i).
inline Largest largest_magnitude(const Func& values, const Expr& count) {
  Largest s;
  s.all = RDom(0, count, "all");
  s.largest() = 0;
  s.largest() = max(s.largest(), magnitude_bits(values(s.all)));
  s.out(Var("only")) = s.largest();
  return s;
}

struct Quantize {
  Var position{"position"}, block{"block"}, candidate{"candidate"};
  RDom within;
  Func peak{"peak"}, first{"first"}, loss{"loss"}, header{"header"}, codes{"codes"};
  Func level_bytes{"level_bytes"}, out{"blocks"};
};

namespace detail {

/// The nearest of mxfp4's eight sizes: its code, and its value.
inline std::pair<Expr, Expr> nearest_fp4(const Expr& size) {
  constexpr std::array kSizes{0.0f, 0.5f, 1.0f, 1.5f, 2.0f, 3.0f, 4.0f, 6.0f};
  Expr code = 0;
  Expr value = 0.0f;
  for (int i = 1; i < std::ssize(kSizes); ++i) {
    const Expr is_past = size > (kSizes[i - 1] + kSizes[i]) / 2;
    code = select(is_past, i, code);
    value = select(is_past, kSizes[i], value);
  }
  return {code, value};
}

/// The largest value may lie between 4 and 8 scales, but the largest size is 6. So twice the scale
/// is tried too.
inline void quantize_mxfp4(Quantize& s, const Func& values) {
  constexpr int kLargestPower = 252;
  const auto power_of = [&](const Expr& candidate) {
    return clamp((s.peak(s.block) >> 23) - 2 + candidate, 0, kLargestPower);
  };
  const auto size_at = [&](const Expr& position, const Expr& power) {
    return abs(values(position, s.block)) * two_to(127 - power);
  };
  const Expr size = size_at(s.within, power_of(s.candidate));
  const Expr miss = (size - nearest_fp4(size).second) * cast<float>(1 + s.candidate);
  s.loss(s.candidate, s.block) += miss * miss;
  s.header(s.block) = power_of(select(s.loss(1, s.block) < s.loss(0, s.block), 1, 0));
  const Expr code = nearest_fp4(size_at(s.position, s.header(s.block))).first;
  s.codes(s.position, s.block) =
      select(values(s.position, s.block) < 0 && code > 0, code + 8, code);
}

/// Levels are the nearest under the scale as it is stored, after its rounding to float16.
inline void quantize_evenly(Quantize& s, QuantFormat format, const Func& values) {
  const bool is_q4 = format == QuantFormat::q4_0;
  Expr scale = reinterpret<float>(s.peak(s.block)) / 127;
  if (is_q4) {
    // The first value of the largest magnitude takes level -8, which has no positive twin.
    const Expr is_peak = magnitude_bits(values(s.within, s.block)) == s.peak(s.block);
    s.first(s.block) = 31;
    s.first(s.block) = min(s.first(s.block), select(is_peak, s.within, 31));
    scale = values(clamp(s.first(s.block), 0, 31), s.block) / -8;
  }
  s.header(s.block) = cast<int32_t>(narrow(DType::f16, scale));
  const Expr stored = widen(DType::f16, cast<uint16_t>(s.header(s.block)));
  const Expr ratio = select(stored == 0, 0.0f, values(s.position, s.block) / stored);
  const Expr level =
      round(at_least(at_most(ratio, is_q4 ? 7.0f : 127.0f), is_q4 ? -8.0f : -127.0f));
  s.codes(s.position, s.block) = cast<int32_t>(level) + (is_q4 ? 8 : 0);
}

}  // namespace detail

/// A block's bytes, blocks(position, block), from values(position, block).
inline Quantize quantize(QuantFormat format, const Func& values) {
  Quantize s;
  s.within = RDom(0, 32, "within");
  s.peak(s.block) = 0;
  s.peak(s.block) = max(s.peak(s.block), magnitude_bits(values(s.within, s.block)));
  if (format == QuantFormat::mxfp4) {
    detail::quantize_mxfp4(s, values);
  } else {
    detail::quantize_evenly(s, format, values);
  }
  Expr byte = s.codes(s.position, s.block);
  if (format != QuantFormat::q8_0) byte = byte | (s.codes(s.position + 16, s.block) << 4);
  s.level_bytes(s.position, s.block) = cast<uint8_t>(byte & 0xff);
  const int first = layouts::format_of(format).parts.body_byte;
  const Expr header = select(s.position == 0, s.header(s.block), s.header(s.block) >> 8);
  s.out(s.position, s.block) = select(s.position < first, cast<uint8_t>(header),
                                      s.level_bytes(max(s.position - first, 0), s.block));
  return s;
}

}  // namespace halmoe::algorithms
