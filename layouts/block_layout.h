// The table of quantised formats. A format is a row here, and a reader in
// generators/algorithms/quantized/block_formats.h.
//
// Every format stores a small code for each weight. The code stands for a level, and
//
//   weight = scale * (level - zero) + offset.
//
// Scales and offsets are shared along the depth. Each is the product of two factors, either of
// which may be absent: one for a group of 16 or 32 weights, and one for a block of up to 256.
//
// The codebook formats store no code for each weight, but an index into a grid for every 4 or 8.
// generators/algorithms/quantized/grid_formats.h turns those into 4-bit codes, which have a table
// of levels.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "halmoe/quant_format.h"

namespace halmoe::layouts {

enum class Codebook : std::uint8_t {
  linear,  ///< A code is its level.
  e2m1,    ///< A 4-bit float. Its level is twice its value, plus the zero.
  iq4,     ///< Sixteen unevenly spaced levels.
  e4m3,    ///< An 8-bit float, which is no integer level at all.
  // A code's low three bits are a rank from a grid, and its fourth bit is a flag.
  iq3_s,    ///< Eight magnitudes. The flag is the sign.
  iq3_xxs,  ///< Eight others, at half of ggml's, so that longer sums fit 16 bits.
  iq2,      ///< Three magnitudes.
  iq1,      ///< -8, 0 or 8. The flag takes 1 away, and its absence adds 1.
};

struct Codes {
  int bits;
  int zero = 0;
  Codebook book = Codebook::linear;
  int entry_values = 0;  ///< The codes that one entry of a grid gives.

  [[nodiscard]] constexpr bool has_grid() const { return entry_values > 0; }
  [[nodiscard]] constexpr bool has_table() const {
    return book != Codebook::linear && book != Codebook::e4m3;
  }
  [[nodiscard]] constexpr int largest_level() const {
    return has_table() ? 2 * zero - (book == Codebook::iq4 ? 1 : 0) : (1 << bits) - 1;
  }
};

inline constexpr Codes kE2m1Codes{.bits = 4, .zero = 12, .book = Codebook::e2m1};
inline constexpr Codes kIq4Codes{.bits = 4, .zero = 128, .book = Codebook::iq4};

/// How a factor is stored. The last two count for half their value, as e2m1's levels are doubled.
enum class Number : std::uint8_t { none, u8, i8, f16, bf16, f32, half_e8m0, half_e4m3 };

enum Factor : std::uint8_t { kGroupScale, kBlockScale, kGroupOffset, kBlockOffset };
inline constexpr std::array kFactors{kGroupScale, kBlockScale, kGroupOffset, kBlockOffset};

constexpr bool is_of_group(Factor factor) {
  return factor == kGroupScale || factor == kGroupOffset;
}

struct Scales {
  std::array<Number, kFactors.size()> numbers;  ///< By Factor.
  int group_values = 32;
  /// The offset's factor is a zero of its own: offset = -factor * scale.
  bool has_zero_points = false;

  [[nodiscard]] constexpr bool has(Factor factor) const { return numbers[factor] != Number::none; }
  [[nodiscard]] constexpr bool has_offset() const { return has(kGroupOffset) || has(kBlockOffset); }
};

/// Kernels read a stored block in pieces of 16 or 32 bytes: those that hold its header, and then
/// its body. They may overlap, but never leave the block.
struct BlockParts {
  int header_byte = 0;
  int body_byte = 0;
  int body_bytes = 16;
  int header_bytes = 16;
};

enum class Storage : std::uint8_t {
  blocks,  ///< GGUF's, which hold their own scales.
  apart,   ///< The scales lie in arrays of their own.
};

struct Format {
  std::string_view name;
  /// A GGUF block. Where scales lie apart, the fewest values that a row can hold, and their codes.
  int block_values;
  int block_bytes;
  BlockParts parts;
  Codes codes;
  Scales scales;
  Storage storage = Storage::blocks;
};

/// The rows of the table: QuantFormat's, and two more for int4 with a 16-bit scale for every 32
/// weights. Its own row would widen those scales, and take a ninth more memory.
enum class Encoding : std::uint8_t {
  q8_0,
  q4_0,
  mxfp4,
  q4_k,
  q5_k,
  q6_k,
  q4_1,
  q5_0,
  q5_1,
  q2_k,
  q3_k,
  iq4_nl,
  iq4_xs,
  fp8,
  nvfp4,
  int4,
  int8,
  iq3_s,
  iq3_xxs,
  iq2_s,
  iq2_xs,
  iq2_xxs,
  iq1_m,
  iq1_s,
  int4_f16,
  int4_bf16,
};

inline constexpr auto kFormats = [] {
  using enum Number;
  constexpr Scales kFlat{{f16}};
  constexpr Scales kFlatWithOffset{{f16, none, f16}};
  const auto nested = [](int group) { return Scales{{i8, f32}, group}; };
  const auto nested_with_offset = [](int group) { return Scales{{u8, f32, u8, f32}, group}; };
  constexpr Codes kIq2{4, 43, Codebook::iq2, 8};
  constexpr Codes kIq1{4, 9, Codebook::iq1, 8};
  return std::to_array<Format>({
      // name, values, bytes, {header, body, its size}, {bits, zero}, scales
      {"q8_0", 32, 34, {0, 2, 32}, {8, 128}, kFlat},
      {"q4_0", 32, 18, {0, 2}, {4, 8}, kFlat},
      {"mxfp4", 32, 17, {0, 1}, kE2m1Codes, {{half_e8m0}}},
      {"q4_k", 256, 144, {0, 16, 128}, {4}, nested_with_offset(32)},
      {"q5_k", 256, 176, {0, 16, 160}, {5}, nested_with_offset(32)},
      {"q6_k", 256, 210, {178, 0, 192, 32}, {6, 32}, nested(16)},
      {"q4_1", 32, 20, {0, 4}, {4}, kFlatWithOffset},
      {"q5_0", 32, 22, {0, 6}, {5, 16}, kFlat},
      {"q5_1", 32, 24, {0, 8}, {5}, kFlatWithOffset},
      {"q2_k", 256, 84, {68, 0, 80}, {2}, nested_with_offset(16)},
      {"q3_k", 256, 110, {94, 0, 96}, {3, 4}, nested(16)},
      {"iq4_nl", 32, 18, {0, 2}, kIq4Codes, kFlat},
      {"iq4_xs", 256, 136, {0, 8, 128}, kIq4Codes, nested(32)},
      {"fp8", 1, 1, {0, 0, 32}, {8, 0, Codebook::e4m3}, {{none, f32}}, Storage::apart},
      {"nvfp4", 16, 8, {}, kE2m1Codes, {{half_e4m3, f32}, 16}, Storage::apart},
      {"int4", 2, 1, {}, {4}, {{none, f32, none, u8}, 32, true}, Storage::apart},
      // Its codes and its zeros are packed with 128 added.
      {"int8", 1, 1, {0, 0, 32}, {8}, {{none, f32, none, u8}, 32, true}, Storage::apart},
      {"iq3_s", 256, 110, {0, 2, 108}, {4, 15, Codebook::iq3_s, 4}, nested(32)},
      {"iq3_xxs", 256, 98, {0, 2, 96}, {4, 31, Codebook::iq3_xxs, 4}, nested(32)},
      {"iq2_s", 256, 82, {0, 2, 80}, kIq2, nested(16)},
      {"iq2_xs", 256, 74, {0, 2, 72}, kIq2, nested(16)},
      {"iq2_xxs", 256, 66, {0, 2, 64}, kIq2, nested(32)},
      {"iq1_m", 256, 56, {0, 0, 56}, kIq1, nested(16)},
      {"iq1_s", 256, 50, {0, 2, 48}, kIq1, nested(32)},
      {"int4_f16", 2, 1, {}, {4}, {{f16, none, u8}, 32, true}, Storage::apart},
      {"int4_bf16", 2, 1, {}, {4}, {{bf16, none, u8}, 32, true}, Storage::apart},
  });
}();

inline constexpr QuantFormat kLastFormat = QuantFormat::iq1_s;

constexpr Encoding encoding_of(QuantFormat format) {
  static_assert(static_cast<int>(kLastFormat) + 1 == static_cast<int>(Encoding::int4_f16));
  return static_cast<Encoding>(format);
}

constexpr const Format& format_of(Encoding encoding) {
  return kFormats.at(static_cast<int>(encoding));
}

constexpr const Format& format_of(QuantFormat format) {
  return format_of(encoding_of(format));
}

constexpr bool has_blocks(Encoding encoding) {
  return format_of(encoding).storage == Storage::blocks;
}

}  // namespace halmoe::layouts
