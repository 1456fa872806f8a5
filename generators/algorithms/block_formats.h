// One decode function for each quantised format; block_layout.h has the terms. They work on whole
// words: a quad is four consecutive levels of a group, one in each byte.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"
#include "layouts/block_layout.h"

namespace halmoe::algorithms {

using layouts::BlockLayout;
using layouts::layout_of;

/// One block, wherever it lies.
struct Block {
  Expr header;  ///< uint16
  std::function<Expr(const Expr&)> word;
};

struct Decoded {
  Expr quad;  ///< Its levels start at `low_bit` of each byte.
  Expr scale;
  Expr minimum;
};

namespace detail {

inline Expr in_each_byte(std::uint32_t value) {
  return Expr(value * 0x01010101);
}

/// `bits` bits of each byte, from `first` up.
inline Expr field_of(const Expr& word, const Expr& first, int bits) {
  return (word >> cast<uint32_t>(first)) & in_each_byte((1U << bits) - 1);
}

inline Expr byte_of(const Expr& word, const Expr& index) {
  return cast<float>(cast<int32_t>((word >> cast<uint32_t>(8 * index)) & 0xff));
}

inline Decoded q8_0(const Block& b, const Expr& quad) {
  return {.quad = b.word(quad) ^ in_each_byte(0x80), .scale = widen(DType::f16, b.header)};
}

inline Decoded q4_0(const Block& b, const Expr& quad) {
  return {.quad = b.word(quad % 4), .scale = widen(DType::f16, b.header)};
}

/// A code is a sign and three bits, which stand for 0, 1, 2, 3, 4, 6, 8 or 12 halves.
inline Decoded mxfp4(const Block& b, const Expr& quad) {
  const auto in_each_nibble = [](std::uint32_t value) { return in_each_byte(value * 0x11); };
  const Expr codes = b.word(quad % 4);
  const Expr low = codes & in_each_nibble(3);
  const Expr four = codes & in_each_nibble(4);
  const Expr excess = low + (((low + in_each_nibble(1)) >> 1) & in_each_nibble(2));
  const Expr sizes = (codes & in_each_nibble(7)) + (excess & ((four << 1) - (four >> 2)));
  // 16 + size, or its complement in five bits plus one, which is 16 - size.
  const Expr sign = field_of(codes, quad / 4 * 4 + 3, 1);
  const Expr raised = field_of(sizes, quad / 4 * 4, 4) | in_each_byte(16);
  const Expr power = cast<uint32_t>(b.header);
  return {.quad = (raised ^ ((sign << 5) - sign)) + sign,
          .scale = reinterpret<float>(select(power < 2, (power + 1) << 21, (power - 1) << 23))};
}

/// Words 1 to 3 hold a scale and a minimum of six bits for each group.
inline Decoded with_k_scales(const Block& b, const Expr& group, const Expr& quad) {
  const auto six_bits = [&](int which) {
    const Expr early = b.word(1 + which);
    const Expr late = field_of(b.word(3), 4 * which, 4) | ((early >> 2) & in_each_byte(0x30));
    return byte_of(select(group < 4, early & in_each_byte(0x3f), late), group % 4);
  };
  return {.quad = quad,
          .scale = widen(DType::f16, b.header) * six_bits(0),
          .minimum = widen(DType::f16, cast<uint16_t>(b.word(0) >> 16)) * six_bits(1)};
}

inline Decoded q4_k(const Block& b, const Expr& group, const Expr& quad) {
  return with_k_scales(b, group, b.word(4 + group / 2 * 8 + quad));
}

inline Decoded q5_k(const Block& b, const Expr& group, const Expr& quad) {
  const Expr low = field_of(b.word(12 + group / 2 * 8 + quad), group % 2 * 4, 4);
  return with_k_scales(b, group, low | (field_of(b.word(4 + quad), group, 1) << 4));
}

/// q6_k's words are numbered in the order that they are used, so that a panel is read straight
/// through: four of scales, and then for each half of the block, 8 of high and 16 of low bits.
inline Expr stored_q6_k_word(const Expr& index) {
  const Expr half = (index / 4 - 1) / 6;
  const Expr four = (index / 4 - 1) % 6;
  const Expr stored =
      select(index / 4 == 0, 12, four < 2, 8 + 2 * half + four, 4 * half + four - 2);
  return 4 * clamp(stored, 0, 12) + index % 4;
}

inline Decoded q6_k(const Block& b, const Expr& group, const Expr& quad) {
  const Expr first = 4 + group / 8 * 24 + quad;
  const Expr high = field_of(b.word(first + group % 2 * 4), group / 2 % 4 * 2, 2);
  const Expr low = field_of(b.word(first + 8 + group % 4 * 4), group / 4 % 2 * 4, 4);
  const Expr on_top = b.word(group / 4) << cast<uint32_t>(24 - group % 4 * 8);
  return {.quad = low | (high << 4),
          .scale = widen(DType::f16, b.header) * cast<float>(reinterpret<int32_t>(on_top) >> 24)};
}

}  // namespace detail

inline Decoded decode(QuantFormat format, const Block& block, const Expr& group, const Expr& quad) {
  switch (format) {
    case QuantFormat::q8_0:
      return detail::q8_0(block, quad);
    case QuantFormat::q4_0:
      return detail::q4_0(block, quad);
    case QuantFormat::mxfp4:
      return detail::mxfp4(block, quad);
    case QuantFormat::q4_k:
      return detail::q4_k(block, group, quad);
    case QuantFormat::q5_k:
      return detail::q5_k(block, group, quad);
    default:
      return detail::q6_k(block, group, quad);
  }
}

/// Where in its quad's word the level of one byte starts. Two 4-bit quads share a word.
inline Expr low_bit(QuantFormat format, const Expr& group, const Expr& quad, const Expr& byte) {
  if (format == QuantFormat::q4_0) return 8 * byte + quad / 4 * 4;
  return format == QuantFormat::q4_k ? 8 * byte + group % 2 * 4 : 8 * byte;
}

/// A block as a file stores it, in a row of bytes.
inline Block stored_block(QuantFormat format, const std::function<Expr(const Expr&)>& byte,
                          const Expr& block) {
  const BlockLayout layout = layout_of(format);
  const auto joined = [=](const Expr& first, int count) {
    std::vector<Expr> bytes(count);
    for (int i = 0; i < count; ++i) bytes[i] = byte(block * layout.bytes() + first + i);
    return count == 1 ? bytes[0] : concat_bits(bytes);
  };
  return {.header = cast<uint16_t>(joined(layout.first_header_byte, layout.header_bytes)),
          .word = [=](const Expr& index) {
            const Expr stored =
                format == QuantFormat::q6_k ? detail::stored_q6_k_word(index) : index;
            return joined(layout.first_word_byte + 4 * stored, 4);
          }};
}

}  // namespace halmoe::algorithms
