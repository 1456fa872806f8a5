// The sizes of each quantised format.
//
// A block is a header of one or two bytes, and 32-bit words. Its values fall into groups, each with
// a scale. A value is scale * (level - zero) - minimum, where the level is a small unsigned number.
#pragma once

#include <array>
#include <cstdint>

#include "halmoe/quant_format.h"

namespace halmoe::layouts {

struct BlockLayout {
  int values;
  int group_values = 32;
  int header_bytes = 2;
  int first_header_byte = 0;
  int words;
  int first_word_byte = 2;
  int value_bits;      ///< That a level can take.
  int level_bits = 8;  ///< That a level is given in its quad.
  int zero = 0;
  bool has_minimum = false;
  /// Nonzero where levels are whole bytes or nibbles of the stored words, which the matmul then
  /// reads as they are. Panels flip these bits, so that only a word's top level is signed.
  std::uint32_t flipped_bits = 0;

  [[nodiscard]] constexpr int groups() const { return values / group_values; }
  [[nodiscard]] constexpr bool is_direct() const { return flipped_bits != 0; }
  /// A pair of products with int8 rows must fit 16 bits.
  [[nodiscard]] constexpr bool takes_int8_rows() const { return value_bits < 8; }
  /// The k formats with a minimum keep their header in their first word.
  [[nodiscard]] constexpr int bytes() const { return 4 * words + (has_minimum ? 0 : header_bytes); }
  /// For one column of a panel, where a header always takes two bytes.
  [[nodiscard]] constexpr int packed_bytes() const { return 4 * words + 2; }
};

constexpr BlockLayout layout_of(QuantFormat format) {
  constexpr std::uint32_t kTopBit = 0x80000000;
  constexpr std::array<BlockLayout, 6> kLayouts{{
      {.values = 32, .words = 8, .value_bits = 8, .zero = 128, .flipped_bits = 0x00808080},
      {.values = 32,
       .words = 4,
       .value_bits = 4,
       .level_bits = 4,
       .zero = 8,
       .flipped_bits = kTopBit},
      {.values = 32,
       .header_bytes = 1,
       .words = 4,
       .first_word_byte = 1,
       .value_bits = 5,
       .zero = 16},
      {.values = 256,
       .words = 36,
       .first_word_byte = 0,
       .value_bits = 4,
       .level_bits = 4,
       .has_minimum = true,
       .flipped_bits = kTopBit},
      {.values = 256, .words = 44, .first_word_byte = 0, .value_bits = 5, .has_minimum = true},
      {.values = 256,
       .group_values = 16,
       .first_header_byte = 208,
       .words = 52,
       .first_word_byte = 0,
       .value_bits = 6,
       .zero = 32},
  }};
  return kLayouts.at(static_cast<int>(format));
}

}  // namespace halmoe::layouts
