#include "tests/reference/planes.h"

#include <array>
#include <cmath>
#include <numeric>
#include <ostream>

#include "tests/reference/quantized.h"

namespace halmoe::reference {
namespace {

using enum DType;
using enum QuantFormat;

double e2m1(int code) {
  constexpr std::array kSizes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  return code < 8 ? kSizes[code] : -kSizes[code - 8];
}

double e4m3(int code) {
  const int exponent = code >> 3 & 15;
  const int fraction = code & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  return (code < 128 ? 1 : -1) *
         std::ldexp(exponent == 0 ? 2 * fraction : 8 + fraction, exponent - 10);
}

bool has_byte_codes(QuantFormat format) {
  return format == fp8 || format == int8;
}

int64_t blocks_in(int64_t size, int64_t block) {
  return size / block + (size % block > 0 ? 1 : 0);
}

Array drawn(Random& random, DType dtype, const Dims& shape, const auto& value_from) {
  std::vector<double> values(count_of(shape));
  for (double& value : values) value = value_from(static_cast<int>(random() % 256));
  return {dtype, shape, values};
}

Array random_scales(Random& random, const QuantizedKind& kind, const Dims& shape) {
  const int exponent = has_byte_codes(kind.format) ? -12 : -7;
  return drawn(random, kind.scale_type, shape, [&](int byte) -> double {
    if (kind.format == nvfp4) return byte % 127;
    if (kind.scale_type == u8) return 127 + exponent + byte % 3;
    return std::ldexp((byte - 127.5) / 50, exponent);
  });
}

}  // namespace

int64_t QuantizedKind::width_from(int64_t least) const {
  if (format == fp8) return least;
  const int64_t step = block.empty() ? values_in_block(format) : std::lcm(block[1], 2);
  return blocks_in(least, step) * step + (has_short_last_group ? step / 2 : 0);
}

std::ostream& operator<<(std::ostream& stream, const QuantizedKind& kind) {
  stream << name_of(kind.format);
  if (!kind.block.empty()) stream << " by " << kind.block << " of " << name_of(kind.scale_type);
  return stream << (kind.has_zeros ? " with zeros" : "");
}

const std::vector<QuantizedKind>& quantized_kinds() {
  static const std::vector<QuantizedKind> kinds = [] {
    std::vector<QuantizedKind> all{{fp8, {128, 128}, f32},
                                   {fp8, {1, 1 << 20}, bf16},
                                   {fp8, {1, 32}, u8},
                                   {fp8, {5, 7}, f16},
                                   {mxfp4, {1, 32}},
                                   {nvfp4, {1, 16}},
                                   {int4, {1, 32}, bf16},
                                   {int4, {1, 32}, f16, true},
                                   {int4, {1, 128}, f32, true},
                                   {int4, {1, 7}, f16},
                                   {int4, {1, 64}, f16, true, true},
                                   {int8, {1, 32}, f16},
                                   {int8, {1, 64}, bf16, true, true},
                                   {int8, {1, 7}, f32, true}};
    for (const QuantFormat format : kBlockFormats) all.push_back({format});
    return all;
  }();
  return kinds;
}

QuantizedTensor Planes::tensor() const {
  if (format == mxfp4) return QuantizedTensor::from_mxfp4(codes, scales);
  if (global_scale) return QuantizedTensor::from_nvfp4(codes, scales, *global_scale);
  const auto group_size = block.empty() ? std::nullopt : std::optional(block[1]);
  if (format == int4) return QuantizedTensor::from_int4(codes, scales, zeros, group_size);
  if (format == int8) return QuantizedTensor::from_int8(codes, scales, zeros, group_size);
  return QuantizedTensor::from_fp8(codes, scales, ScaleBlock{block[0], block[1]});
}

Planes random_planes(Random& random, const QuantizedKind& kind, const Dims& shape) {
  const int last = shape.size() - 1;
  Dims bytes = shape;
  if (!has_byte_codes(kind.format)) bytes[last] /= 2;
  Dims blocks = shape;
  blocks[last - 1] = blocks_in(shape[last - 1], kind.block[0]);
  blocks[last] = blocks_in(shape[last], kind.block[1]);

  const bool is_signed = kind.format == int8;
  const auto code = [&](int byte) {
    if (is_signed) return byte - 128;
    return kind.format == fp8 && byte % 128 == 127 ? 1 : byte;
  };
  const auto zero = [&](int byte) { return is_signed ? byte - 128 : byte % 16; };
  const DType dtype = is_signed ? i8 : u8;
  Planes planes{kind.format, drawn(random, dtype, bytes, code),
                random_scales(random, kind, blocks)};
  if (kind.format == fp8 || kind.has_short_last_group) planes.block = kind.block;
  if (kind.has_zeros) planes.zeros = drawn(random, dtype, blocks, zero);
  if (kind.format == nvfp4) {
    planes.global_scale = drawn(random, f32, std::span(shape.begin(), last - 1),
                                [](int byte) { return (byte + 100) * 1e-6; });
  }
  return planes;
}

Array dequantize(const Planes& planes) {
  const int last = planes.scales.rank() - 1;
  const int64_t groups = planes.scales.shape()[last];
  const std::vector<double> codes = planes.codes.values();
  const std::vector<double> scales = planes.scales.values();
  Dims shape = std::span(planes.codes.shape().begin(), last + 1);
  if (!has_byte_codes(planes.format)) shape[last] *= planes.codes.rank() > shape.size() ? 32 : 2;
  const int64_t rows = shape[last - 1];
  const int64_t columns = shape[last];

  std::vector<double> values(count_of(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t matrix = i / columns / rows;
    const Dims block = planes.block.empty() ? Dims{1, columns / groups} : planes.block;
    const int64_t group =
        (matrix * blocks_in(rows, block[0]) + i / columns % rows / block[0]) * groups +
        i % columns / block[1];
    const double scale = scales.at(group);
    const double power = scale == 255 ? NAN : std::exp2(scale - 127);
    const int nibble = static_cast<int>(codes[i / 2]) >> (i % 2 * 4) & 15;
    if (planes.format == fp8) {
      values[i] = e4m3(static_cast<int>(codes[i])) * (planes.scales.dtype() == u8 ? power : scale);
    } else if (planes.format == mxfp4) {
      values[i] = e2m1(nibble) * power;
    } else if (planes.format == int8) {
      values[i] = (codes[i] - (planes.zeros ? (*planes.zeros)[group] : 0)) * scale;
    } else if (planes.global_scale) {
      values[i] = e2m1(nibble) * e4m3(static_cast<int>(scale)) *
                  (*planes.global_scale)[matrix % planes.global_scale->size()];
    } else {
      values[i] = (nibble - (planes.zeros ? (*planes.zeros)[group] : 8)) * scale;
    }
  }
  return {f32, shape, values};
}

}  // namespace halmoe::reference
