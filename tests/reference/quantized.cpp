#include "tests/reference/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace halmoe::reference {
namespace {

using enum QuantFormat;
using Block = const std::uint8_t*;

int values_in(QuantFormat format) {
  return format < q4_k ? 32 : 256;
}

int64_t bytes_in(QuantFormat format) {
  return quantized_shape({values_in(format)}, format)[0];
}

double half_at(Block bytes) {
  const int exponent = bytes[1] >> 2 & 31;
  const int fraction = (bytes[1] & 3) << 8 | bytes[0];
  const double sign = bytes[1] < 128 ? 1 : -1;
  if (exponent == 31) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
}

/// Of runs of `run` bytes, each of which holds `run` low nibbles and then as many high ones.
int nibble(Block bytes, int i, int run) {
  return bytes[i / (2 * run) * run + i % run] >> (i / run % 2 * 4) & 15;
}

/// `which` is 0 for a group's scale, and 1 for its minimum.
int six_bits(Block scales, int group, int which) {
  if (group < 4) return scales[group + 4 * which] & 63;
  return (scales[group + 4] >> (4 * which) & 15) | (scales[group - 4 + 4 * which] >> 6 << 4);
}

double value_of(QuantFormat format, Block block, int i) {
  constexpr std::array kHalves{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  if (format == q8_0) return half_at(block) * static_cast<std::int8_t>(block[2 + i]);
  if (format == q4_0) return half_at(block) * (nibble(block + 2, i, 16) - 8);
  if (format == mxfp4) return std::ldexp(kHalves[nibble(block + 1, i, 16)], block[0] - 128);
  if (format == q6_k) {
    const int high = block[128 + i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
    return half_at(block + 208) * static_cast<std::int8_t>(block[192 + i / 16]) *
           (nibble(block, i, 64) + 16 * high - 32);
  }
  const int group = i / 32;
  const int level = format == q4_k
                        ? nibble(block + 16, i, 32)
                        : nibble(block + 48, i, 32) + 16 * (block[16 + i % 32] >> group & 1);
  return half_at(block) * six_bits(block + 4, group, 0) * level -
         half_at(block + 2) * six_bits(block + 4, group, 1);
}

}  // namespace

Array random_blocks(Random& random, QuantFormat format, const Dims& shape) {
  Array bytes(DType::u8, quantized_shape(shape, format));
  const std::span data(static_cast<std::uint8_t*>(bytes.data()), bytes.size());
  std::ranges::generate(data, [&] { return random(); });
  for (auto block = data.begin(); block != data.end(); block += bytes_in(format)) {
    const auto shrink = [&](int high_byte, int exponent) {
      block[high_byte] = (block[high_byte] & 0x87) | (exponent << 2);
    };
    if (format == mxfp4) {
      block[0] = 119 + block[0] % 4;
    } else {
      shrink(format == q6_k ? 209 : 1, format == q4_0 ? 8 : 2);
    }
    if (format == q4_k || format == q5_k) shrink(3, 4);
  }
  return bytes;
}

Array dequantize(const Array& bytes, QuantFormat format, const Dims& shape) {
  const Array dense(DType::u8, bytes.shape());
  copy_elements(bytes, dense);
  std::vector<double> values;
  for (int64_t first = 0, step = bytes_in(format); first < dense.size(); first += step) {
    for (int i = 0; i < values_in(format); ++i) {
      values.push_back(value_of(format, static_cast<Block>(dense.data()) + first, i));
    }
  }
  return {DType::f32, shape, values};
}

}  // namespace halmoe::reference
