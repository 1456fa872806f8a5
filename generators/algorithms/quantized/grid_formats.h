// The readers of GGUF's codebook formats.
//
// A step is four octets of weights. A block gives each octet one entry of a grid, or one for each
// of its quads, and a flag for each weight. An entry holds ranks, and a flag is a fourth bit above
// its rank, so together they are 4-bit codes, as those of any format with a table.
#pragma once

#include <span>

#include "generators/algorithms/quantized/stored_block.h"
#include "layouts/grids.h"

namespace halmoe::algorithms {

/// The word of each entry. Byte j has rank j in its low half, and any rank j + 4 in its high half.
inline Buffer<uint32_t> grid_of(Encoding encoding) {
  const std::map<Encoding, std::span<const uint16_t>> grids{
      {Encoding::iq3_s, layouts::kIq3sGrid},     {Encoding::iq3_xxs, layouts::kIq3xxsGrid},
      {Encoding::iq2_s, layouts::kIq2sGrid},     {Encoding::iq2_xs, layouts::kIq2xsGrid},
      {Encoding::iq2_xxs, layouts::kIq2xxsGrid}, {Encoding::iq1_m, layouts::kIq1Grid},
      {Encoding::iq1_s, layouts::kIq1Grid}};
  const std::span<const uint16_t> entries = grids.at(encoding);
  const int values = format_of(encoding).codes.entry_values;
  const int bits = values == 4 ? 3 : 2;
  Buffer<uint32_t> grid(static_cast<int>(entries.size()), "grid");
  grid.for_each_element([&](int entry) {
    grid(entry) = 0;
    for (int weight = 0; weight < values; ++weight) {
      const uint32_t rank = entries[entry] >> (weight * bits) & ((1U << bits) - 1);
      grid(entry) |= rank << (weight % 4 * 8 + weight / 4 * 4);
    }
  });
  return grid;
}

/// The codes of a quad, from its grid's word at `coded.entry`.
inline Expr grid_codes(const Format& format, const Expr& ranks, const Coded& coded,
                       const Expr& quad) {
  return (format.codes.entry_values == 4 ? ranks : field_of(ranks, quad % 2 * 4, 4)) | coded.flags;
}

namespace readers {

inline constexpr uint32_t kQuadFlags = 0x08080808;
/// A product with this lays copies of up to seven bits end to end, and bit j meets flag j.
inline constexpr int kSpread = 0x00204081 << 3;

/// From a word with a bit for each weight of the step.
inline Expr plain_flags(const Expr& word, const Expr& quad) {
  return (bits_of(field_of(word, quad % 2 * 4, 4), quad / 2 * 8, 8) * kSpread) & Expr(kQuadFlags);
}

/// From seven bits of the quad's octet. The eighth flag makes their number even.
inline Expr even_flags(const Expr& word, const Expr& first, const Expr& quad) {
  const Expr spread = bits_of(word, first, 7) * kSpread;
  const Expr four = spread & Expr(kQuadFlags);
  const Expr three = (spread >> 4) & Expr(kQuadFlags >> 8);
  // The product adds up the bytes in the last one.
  return select(quad % 2 == 0, four, three | (((four + three) * 0x01010101) & 0x08000000));
}

/// One bit for all.
inline Expr same_flags(const Expr& word, const Expr& bit) {
  const Expr in_sign = reinterpret<int32_t>(word << cast<uint32_t>(31 - bit));
  return reinterpret<uint32_t>(in_sign >> 31) & Expr(kQuadFlags);
}

/// Of an array that has so many bits for each step: the step's are the lowest.
inline Expr of_step(const StoredBlock& b, int first_word, const BlockPlace& at, int bits) {
  const int steps = 32 / bits;
  return b.body(first_word + at.step / steps) >> cast<uint32_t>(at.step % steps * bits);
}

/// A group's scale is an odd number, and the block's a float16 over `divisor`.
inline Coded on_grid(const Expr& entry, const Expr& flags, const Expr& scale, const Expr& half,
                     float divisor) {
  return {.factors = {2 * scale + 1, widen(DType::f16, low_half(half)) * (1 / divisor)},
          .entry = cast<int32_t>(entry),
          .flags = flags};
}

/// The low byte of the index, where each quad has one.
inline Expr index_of_quad(const StoredBlock& b, const BlockPlace& at) {
  return bits_of(b.body(2 * at.step + at.quad / 4), at.quad % 4 * 8, 8);
}

/// The same where each octet has one, and `high` holds `bits` more from `first` up.
inline Expr index_of_octet(const StoredBlock& b, const BlockPlace& at, const Expr& high,
                           const Expr& first, int bits) {
  return bits_of(b.body(at.step), at.quad / 2 * 8, 8) | (bits_of(high, first, bits) << 8);
}

inline Coded iq3_s(const StoredBlock& b, const BlockPlace& at) {
  return on_grid(index_of_quad(b, at) | (bits_of(of_step(b, 16, at, 8), at.quad, 1) << 8),
                 plain_flags(b.body(18 + at.step), at.quad), of_step(b, 26, at, 4) & 15,
                 b.header(0), 1);
}

inline Coded iq3_xxs(const StoredBlock& b, const BlockPlace& at) {
  const Expr rest = b.body(16 + at.step);
  return on_grid(index_of_quad(b, at), even_flags(rest, at.quad / 2 * 7, at.quad), rest >> 28,
                 b.header(0), 2);
}

inline Coded iq2_s(const StoredBlock& b, const BlockPlace& at) {
  return on_grid(index_of_octet(b, at, of_step(b, 16, at, 8), at.quad / 2 * 2, 2),
                 plain_flags(b.body(8 + at.step), at.quad),
                 bits_of(of_step(b, 18, at, 8), 4 * at.group, 4), b.header(0), 8);
}

inline Coded iq2_xs(const StoredBlock& b, const BlockPlace& at) {
  const Expr both = b.body(2 * at.step + at.quad / 4);
  const Expr first = at.quad / 2 % 2 * 16;
  return on_grid(bits_of(both, first, 9), even_flags(both, first + 9, at.quad),
                 bits_of(of_step(b, 16, at, 8), 4 * at.group, 4), b.header(0), 8);
}

inline Coded iq2_xxs(const StoredBlock& b, const BlockPlace& at) {
  const Expr rest = b.body(2 * at.step + 1);
  return on_grid(bits_of(b.body(2 * at.step), at.quad / 2 * 8, 8),
                 even_flags(rest, at.quad / 2 * 7, at.quad), rest >> 28, b.header(0), 8);
}

/// The block's float16 is spread over the top nibbles of the four half-words of scales.
inline Coded iq1_m(const StoredBlock& b, const BlockPlace& at) {
  const auto two_nibbles = [&](int word) {
    return bits_of(b.body(word), 12, 4) | (b.body(word) >> 28 << 4);
  };
  const Expr high = of_step(b, 8, at, 16);
  const Expr first = at.quad / 2 * 4;
  const Expr scales =
      b.body(12 + at.step / 4) >> cast<uint32_t>(at.step / 2 % 2 * 16 + at.step % 2 * 6);
  return on_grid(index_of_octet(b, at, high, first, 3), same_flags(high, first + 3),
                 bits_of(scales, 3 * at.group, 3), two_nibbles(12) | (two_nibbles(13) << 8), 8);
}

inline Coded iq1_s(const StoredBlock& b, const BlockPlace& at) {
  const Expr high = of_step(b, 8, at, 16);
  return on_grid(index_of_octet(b, at, high, at.quad / 2 * 3, 3), same_flags(high, 15),
                 bits_of(high, 12, 3), b.header(0), 8);
}

}  // namespace readers
}  // namespace halmoe::algorithms
