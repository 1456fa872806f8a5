// One reader for each stored format. layouts/block_layout.h and block_panels.h have the terms.
#pragma once

#include "generators/algorithms/quantized/grid_formats.h"

namespace halmoe::algorithms {
namespace readers {

/// 16 bytes, of which byte j holds codes j and j + 16.
inline Expr nibbles(const StoredBlock& b, const BlockPlace& at) {
  return field_of(b.body(4 * at.step + at.quad % 4), at.quad / 4 * 4, 4);
}

/// Bit j of `tops` is the fifth bit of code j. The product puts each of four into its own byte.
inline Expr with_fifth_bits(const Expr& low, const Expr& tops, const Expr& quad) {
  return low | ((bits_of(tops, 4 * quad, 4) * 0x02040810) & 0x10101010);
}

/// Each 32 bytes hold `bits` bits of every code of several steps.
inline Expr across_steps(const StoredBlock& b, int first_word, const BlockPlace& at, int bits) {
  const int steps = 8 / bits;
  return field_of(b.body(first_word + at.step / steps * 8 + at.quad), at.step % steps * bits, bits);
}

/// The header of q4_k and q5_k: two float16, and six bits of scale and of minimum for each step.
inline Coded with_k_header(const StoredBlock& b, const BlockPlace& at, const Expr& quad) {
  const auto six_bits = [&](int which) {
    const Expr early = b.header(1 + which);
    const Expr late = field_of(b.header(3), 4 * which, 4) | (field_of(early, 6, 2) << 4);
    return bits_of(select(at.step < 4, early, late), at.step % 4 * 8, 6);
  };
  return {quad,
          {six_bits(0), widen(DType::f16, low_half(b.header(0))), six_bits(1),
           -widen(DType::f16, high_half(b.header(0)))}};
}

inline Coded q6_k(const StoredBlock& b, const BlockPlace& at) {
  const Expr low =
      field_of(b.body(at.step / 4 * 16 + at.step % 2 * 8 + at.quad), at.step / 2 % 2 * 4, 4);
  return {low | (across_steps(b, 32, at, 2) << 4),
          {cast<int8_t>(byte_of(b.header, 14 + 2 * at.step + at.group)),
           widen(DType::f16, high_half(b.header(7)))}};
}

inline Coded q2_k(const StoredBlock& b, const BlockPlace& at) {
  const Expr both = byte_of(b.body, 2 * at.step + at.group);
  return {across_steps(b, 4, at, 2),
          {both & 15, widen(DType::f16, low_half(b.header(3))), both >> 4,
           -widen(DType::f16, high_half(b.header(3)))}};
}

/// A scale of six bits, in two pieces, with a zero of 32.
inline Expr signed_scale(const Expr& low, const Expr& high) {
  return cast<int32_t>(low | (high << 4)) - 32;
}

inline Coded q3_k(const StoredBlock& b, const BlockPlace& at) {
  const Expr group = 2 * at.step + at.group;
  return {across_steps(b, 8, at, 2) | (across_steps(b, 0, at, 1) << 2),
          {signed_scale(bits_of(byte_of(b.header, 2 + group % 8), group / 8 * 4, 4),
                        bits_of(byte_of(b.header, 10 + group % 4), group / 4 * 2, 2)),
           widen(DType::f16, high_half(b.header(3)))}};
}

inline Coded iq4_xs(const StoredBlock& b, const BlockPlace& at) {
  return {nibbles(b, at),
          {signed_scale(bits_of(b.header(1), 4 * at.step, 4),
                        bits_of(b.header(0), 16 + 2 * at.step, 2)),
           widen(DType::f16, low_half(b.header(0)))}};
}

/// Safetensors' order, in which a byte holds two consecutive codes.
inline Expr consecutive_nibbles(const StoredBlock& b, const BlockPlace& at) {
  const Expr four = bits_of(b.body(at.quad / 2), at.quad % 2 * 16, 16);
  const Expr in_pairs = (four | (four << 8)) & 0x00ff00ff;
  return (in_pairs | (in_pairs << 4)) & 0x0f0f0f0f;
}

}  // namespace readers

/// Where scales lie apart, a block is the codes of one step, and has no factors.
inline Coded read_block(Encoding encoding, const StoredBlock& b, const BlockPlace& at) {
  using namespace readers;
  using enum Encoding;
  const auto flat = [&](const Expr& quad) { return Coded{quad, {low_half(b.header(0))}}; };
  const auto with_offset = [&](const Expr& quad) {
    return Coded{quad, {low_half(b.header(0)), Expr(), high_half(b.header(0))}};
  };
  switch (encoding) {
    case q8_0:
      return flat(b.body(at.quad) ^ Expr(0x80808080U));
    case q4_0:
    case iq4_nl:
      return flat(nibbles(b, at));
    case mxfp4:
      return {nibbles(b, at), {b.header(0) & 0xff}};
    case q4_1:
      return with_offset(nibbles(b, at));
    case q5_0:
      return flat(
          with_fifth_bits(nibbles(b, at), (b.header(0) >> 16) | (b.header(1) << 16), at.quad));
    case q5_1:
      return with_offset(with_fifth_bits(nibbles(b, at), b.header(1), at.quad));
    case q4_k:
      return with_k_header(b, at, across_steps(b, 0, at, 4));
    case q5_k:
      return with_k_header(b, at, across_steps(b, 8, at, 4) | (across_steps(b, 0, at, 1) << 4));
    case q6_k:
      return readers::q6_k(b, at);
    case q2_k:
      return readers::q2_k(b, at);
    case q3_k:
      return readers::q3_k(b, at);
    case iq4_xs:
      return readers::iq4_xs(b, at);
    case iq3_s:
      return readers::iq3_s(b, at);
    case iq3_xxs:
      return readers::iq3_xxs(b, at);
    case iq2_s:
      return readers::iq2_s(b, at);
    case iq2_xs:
      return readers::iq2_xs(b, at);
    case iq2_xxs:
      return readers::iq2_xxs(b, at);
    case iq1_m:
      return readers::iq1_m(b, at);
    case iq1_s:
      return readers::iq1_s(b, at);
    case fp8:
      return {b.body(at.quad)};
    case int8:
      return {b.body(at.quad) ^ Expr(0x80808080U)};
    case nvfp4:
    case int4:
    case int4_f16:
    case int4_bf16:
      return {consecutive_nibbles(b, at)};
  }
  throw std::invalid_argument("halmoe: the format has no reader");
}

/// The steps and the bytes of what `read_block` calls a block.
inline int steps_of_block(Encoding encoding) {
  return layouts::has_blocks(encoding) ? format_of(encoding).block_values / kStepValues : 1;
}

inline int bytes_of_block(Encoding encoding) {
  const Format& format = format_of(encoding);
  return layouts::has_blocks(encoding) ? format.block_bytes : format.parts.body_bytes;
}

/// The word at any byte of a row. It becomes one load.
inline Expr word_at(const std::function<Expr(const Expr&)>& byte, const Expr& first) {
  return concat_bits({byte(first), byte(first + 1), byte(first + 2), byte(first + 3)});
}

}  // namespace halmoe::algorithms
