#include "tests/reference/quantized.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <stdexcept>

#include "layouts/grids.h"

namespace halmoe::reference {
namespace {

using enum QuantFormat;
using Block = const std::uint8_t*;

/// A float16 scale: where it starts, and an exponent under which the block's values stay small.
struct Half {
  int first_byte;
  int exponent;
};

struct Sizes {
  int values;
  int bytes;
  std::vector<Half> halves;
};

const Sizes& sizes_of(QuantFormat format) {
  static const std::map<QuantFormat, Sizes> table{{q8_0, {32, 34, {{0, 2}}}},
                                                  {q4_0, {32, 18, {{0, 8}}}},
                                                  {mxfp4, {32, 17, {}}},
                                                  {q4_k, {256, 144, {{0, 2}, {2, 4}}}},
                                                  {q5_k, {256, 176, {{0, 2}, {2, 4}}}},
                                                  {q6_k, {256, 210, {{208, 2}}}},
                                                  {q4_1, {32, 20, {{0, 7}, {2, 9}}}},
                                                  {q5_0, {32, 22, {{0, 7}}}},
                                                  {q5_1, {32, 24, {{0, 6}, {2, 9}}}},
                                                  {q2_k, {256, 84, {{80, 6}, {82, 6}}}},
                                                  {q3_k, {256, 110, {{108, 4}}}},
                                                  {iq4_nl, {32, 18, {{0, 4}}}},
                                                  {iq4_xs, {256, 136, {{0, 0}}}},
                                                  {iq3_s, {256, 110, {{0, 3}}}},
                                                  {iq3_xxs, {256, 98, {{0, 3}}}},
                                                  {iq2_s, {256, 82, {{0, 4}}}},
                                                  {iq2_xs, {256, 74, {{0, 4}}}},
                                                  {iq2_xxs, {256, 66, {{0, 4}}}},
                                                  {iq1_m, {256, 56, {}}},
                                                  {iq1_s, {256, 50, {{0, 7}}}}};
  return table.at(format);
}

double half_at(Block bytes) {
  const int exponent = bytes[1] >> 2 & 31;
  const int fraction = (bytes[1] & 3) << 8 | bytes[0];
  const double sign = bytes[1] < 128 ? 1 : -1;
  if (exponent == 31) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
}

/// Of runs of `run` bytes, each of which holds `run` fields in its lowest `width` bits, as many in
/// the bits above, and so on.
int field(Block bytes, int i, int width, int run) {
  const int in_byte = 8 / width;
  return bytes[i / (in_byte * run) * run + i % run] >> (i / run % in_byte * width) &
         ((1 << width) - 1);
}

/// `which` is 0 for a group's scale, and 1 for its minimum.
int six_bits(Block scales, int group, int which) {
  if (group < 4) return scales[group + 4 * which] & 63;
  return (scales[group + 4] >> (4 * which) & 15) | (scales[group - 4 + 4 * which] >> 6 << 4);
}

double with_six_bit_scales(Block block, int i, int level) {
  return half_at(block) * six_bits(block + 4, i / 32, 0) * level -
         half_at(block + 2) * six_bits(block + 4, i / 32, 1);
}

/// Four bytes of top bits, and then the nibbles.
int five_bits(Block bytes, int i) {
  return field(bytes + 4, i, 4, 16) + 16 * field(bytes, i, 1, 1);
}

/// `count` bits from bit `first` of the bytes.
int bits(Block bytes, int first, int count) {
  int value = 0;
  for (int bit = 0; bit < count; ++bit) value |= field(bytes, first + bit, 1, 1) << bit;
  return value;
}

/// Of weight `i`, where seven signs are stored, and an even number of eight are negative.
int sign_of(int seven, int i) {
  const int is_set = i % 8 < 7 ? seven >> i % 8 : std::popcount(static_cast<unsigned>(seven));
  return 1 - 2 * (is_set % 2);
}

double grid_value_of(QuantFormat format, Block block, int i) {
  using namespace layouts;
  const int octet = i / 8;
  const int step = i / 32;
  const auto of_four = [&](int entry) { return entry >> i % 4 * 3 & 7; };
  const auto of_eight = [&](int entry) { return entry >> i % 8 * 2 & 3; };
  const auto two_bit = [&](int entry) { return std::array{8, 25, 43}.at(of_eight(entry)); };
  const auto one_bit = [&](int index, int is_lower) {
    return of_eight(kIq1Grid.at(index)) - 1 + (is_lower != 0 ? -0.125 : 0.125);
  };
  const double scale = half_at(block);
  switch (format) {
    case iq3_s:
      return scale * (1 + 2 * bits(block + 106, 4 * step, 4)) *
             (1 + 2 * of_four(kIq3sGrid.at(block[2 + i / 4] + 256 * bits(block + 66, i / 4, 1)))) *
             (1 - 2 * bits(block + 74, i, 1));
    case iq3_xxs:
      return scale * (0.5 + bits(block + 66, 32 * step + 28, 4)) / 2 *
             std::array{4, 12, 20, 28, 36, 44, 52, 62}.at(
                 of_four(kIq3xxsGrid.at(block[2 + i / 4]))) *
             sign_of(bits(block + 66, 32 * step + octet % 4 * 7, 7), i);
    case iq2_s:
      return scale * (0.5 + bits(block + 74, i / 16 * 4, 4)) / 4 *
             two_bit(kIq2sGrid.at(block[2 + octet] + 256 * bits(block + 66, 2 * octet, 2))) *
             (1 - 2 * bits(block + 34, i, 1));
    case iq2_xs:
      return scale * (0.5 + bits(block + 66, i / 16 * 4, 4)) / 4 *
             two_bit(kIq2xsGrid.at(bits(block + 2, 16 * octet, 9))) *
             sign_of(bits(block + 2, 16 * octet + 9, 7), i);
    case iq2_xxs:
      return scale * (0.5 + bits(block + 2, 64 * step + 60, 4)) / 4 *
             two_bit(kIq2xxsGrid.at(block[2 + 8 * step + octet % 4])) *
             sign_of(bits(block + 2, 64 * step + 32 + octet % 4 * 7, 7), i);
    case iq1_m: {
      const std::array half{static_cast<std::uint8_t>(block[49] >> 4 | (block[51] & 0xf0)),
                            static_cast<std::uint8_t>(block[53] >> 4 | (block[55] & 0xf0))};
      return half_at(half.data()) * (1 + 2 * bits(block + 48, i / 64 * 16 + i / 16 % 4 * 3, 3)) *
             one_bit(block[octet] + 256 * bits(block + 32, 4 * octet, 3),
                     bits(block + 32, 4 * octet + 3, 1));
    }
    default:
      return scale * (1 + 2 * bits(block + 34, 16 * step + 12, 3)) *
             one_bit(block[2 + octet] + 256 * bits(block + 34, 16 * step + octet % 4 * 3, 3),
                     bits(block + 34, 16 * step + 15, 1));
  }
}

double value_of(QuantFormat format, Block block, int i) {
  constexpr std::array kHalves{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  constexpr std::array kUneven{-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};
  switch (format) {
    case q8_0:
      return half_at(block) * static_cast<std::int8_t>(block[2 + i]);
    case q4_0:
      return half_at(block) * (field(block + 2, i, 4, 16) - 8);
    case q4_1:
      return half_at(block) * field(block + 4, i, 4, 16) + half_at(block + 2);
    case q5_0:
      return half_at(block) * (five_bits(block + 2, i) - 16);
    case q5_1:
      return half_at(block) * five_bits(block + 4, i) + half_at(block + 2);
    case mxfp4:
      return std::ldexp(kHalves[field(block + 1, i, 4, 16)], block[0] - 128);
    case q2_k:
      return half_at(block + 80) * (block[i / 16] & 15) * field(block + 16, i, 2, 32) -
             half_at(block + 82) * (block[i / 16] >> 4);
    case q3_k:
      return half_at(block + 108) *
             (field(block + 96, i / 16, 4, 8) + 16 * field(block + 104, i / 16, 2, 4) - 32) *
             (field(block + 32, i, 2, 32) + 4 * field(block, i, 1, 32) - 4);
    case q4_k:
      return with_six_bit_scales(block, i, field(block + 16, i, 4, 32));
    case q5_k:
      return with_six_bit_scales(block, i,
                                 field(block + 48, i, 4, 32) + 16 * field(block + 16, i, 1, 32));
    case q6_k:
      return half_at(block + 208) * static_cast<std::int8_t>(block[192 + i / 16]) *
             (field(block, i, 4, 64) + 16 * field(block + 128, i, 2, 32) - 32);
    case iq4_nl:
      return half_at(block) * kUneven[field(block + 2, i, 4, 16)];
    case iq4_xs:
      return half_at(block) *
             (field(block + 4, i / 32, 4, 1) + 16 * field(block + 2, i / 32, 2, 1) - 32) *
             kUneven[field(block + 8, i, 4, 16)];
    case iq3_s:
    case iq3_xxs:
    case iq2_s:
    case iq2_xs:
    case iq2_xxs:
    case iq1_m:
    case iq1_s:
      return grid_value_of(format, block, i);
    case fp8:
    case nvfp4:
    case int4:
    case int8:
      break;
  }
  throw std::invalid_argument("the format has no blocks");
}

}  // namespace

int values_in_block(QuantFormat format) {
  return sizes_of(format).values;
}

Array random_blocks(Random& random, QuantFormat format, const Dims& shape) {
  Array bytes(DType::u8, quantized_shape(shape, format));
  const std::span data(static_cast<std::uint8_t*>(bytes.data()), bytes.size());
  std::ranges::generate(data, [&] { return random(); });
  shrink_scales(bytes, format);
  return bytes;
}

void shrink_scales(const Array& bytes, QuantFormat format) {
  const std::span data(static_cast<std::uint8_t*>(bytes.data()), bytes.size());
  const Sizes& sizes = sizes_of(format);
  for (auto block = data.begin(); block != data.end(); block += sizes.bytes) {
    if (format == mxfp4) block[0] = 119 + block[0] % 4;
    // The top nibble of its last byte holds its float16's sign, and three bits of the exponent.
    if (format == iq1_m) block[55] = (block[55] & 0x8f) | 0x10;
    for (const auto& [first_byte, exponent] : sizes.halves) {
      block[first_byte + 1] = (block[first_byte + 1] & 0x87) | exponent << 2;
    }
  }
}

Array dequantize(const Array& bytes, QuantFormat format, const Dims& shape) {
  const Array dense(DType::u8, bytes.shape());
  copy_elements(bytes, dense);
  std::vector<double> values;
  for (int64_t first = 0, step = sizes_of(format).bytes; first < dense.size(); first += step) {
    for (int i = 0; i < values_in_block(format); ++i) {
      values.push_back(value_of(format, static_cast<Block>(dense.data()) + first, i));
    }
  }
  return {DType::f32, shape, values};
}

}  // namespace halmoe::reference
