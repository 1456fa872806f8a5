// The exact values of one row of quantised weights. These need strict floats.
#pragma once

#include "generators/algorithms/quantized/block_weights.h"

namespace halmoe::algorithms {

struct Dequantize {
  Var byte{"byte"}, quad{"quad"}, group{"group"}, step{"step"}, block{"block"};
  Func scale{"scale"}, entries{"entries"}, quads{"quads"}, out{"values"};
};

/// values(byte, quad, group, step, block) of GGUF blocks, from bytes(byte).
inline Dequantize dequantize(Encoding encoding, const Func& bytes) {
  Dequantize s;
  const Format& format = format_of(encoding);
  const auto words_from = [&](int first) {
    return [&, first](const Expr& index) {
      return word_at([&](const Expr& at) { return bytes(at); },
                     s.block * format.block_bytes + first + 4 * index);
    };
  };
  const Coded coded = read_block(
      encoding, {words_from(format.parts.header_byte), words_from(format.parts.body_byte)},
      {s.step, s.group * (format.scales.group_values / 4) + s.quad, s.group});
  const bool has_offset = format.scales.has_offset();
  s.scale(s.group, s.step, s.block) =
      Tuple(scale_of(format, coded), has_offset ? offset_of(format, coded) : Expr(0.0f));
  Expr quad = coded.quad;
  if (format.codes.has_grid()) {
    const Buffer<uint32_t> grid = grid_of(encoding);
    s.entries(s.quad, s.group, s.step, s.block) = coded.entry;
    const Expr entry = s.entries(s.quad, s.group, s.step, s.block);
    const Expr ranks = grid(unsafe_promise_clamped(entry, 0, grid.dim(0).max()));
    quad = grid_codes(format, ranks, coded, s.quad);
  }
  s.quads(s.quad, s.group, s.step, s.block) = quad;
  Expr level =
      cast<int32_t>(readers::bits_of(s.quads(s.quad, s.group, s.step, s.block), 8 * s.byte, 8));
  if (format.codes.has_table()) level = cast<int32_t>(table_of(format.codes)(level & 15));
  const Expr scaled = s.scale(s.group, s.step, s.block)[0] * cast<float>(level - format.codes.zero);
  s.out(s.byte, s.quad, s.group, s.step, s.block) =
      has_offset ? scaled + s.scale(s.group, s.step, s.block)[1] : scaled;
  return s;
}

/// A scale that lies apart, as a float32. In bytes it is a power of two.
inline Expr widen_scale(DType dtype, const Expr& stored) {
  return dtype == DType::u8 ? widen_e8m0(cast<uint32_t>(stored)) : widen(dtype, stored);
}

struct DequantizeApart {
  Var position{"position"}, group{"group"};
  Func factors{"factors"}, out{"values"};
};

/// values(position, group), from codes(byte), scales(group) and zeros(group). Each group is
/// `length` codes, and the first starts at code `first`.
inline DequantizeApart dequantize_apart(QuantFormat format, DType scale_type, const Func& codes,
                                        const Func& scales, const Func& zeros,
                                        const Expr& global_scale, const Expr& first,
                                        const Expr& length) {
  DequantizeApart s;
  const Expr index = first + s.group * length + s.position;
  const Expr nibble = readers::bits_of(cast<uint32_t>(codes(index / 2)), index % 2 * 4, 4);
  const Expr stored = scales(s.group);
  Expr scale = widen_scale(scale_type, stored);
  if (format == QuantFormat::mxfp4) scale = half_of_e8m0(cast<uint32_t>(stored));
  if (format == QuantFormat::nvfp4) scale = widen_e4m3(cast<uint32_t>(stored));
  const bool is_int8 = format == QuantFormat::int8;
  const auto as_signed = [](const Expr& byte) { return reinterpret<int8_t>(byte); };
  s.factors(s.group) =
      Tuple(scale, cast<int32_t>(is_int8 ? as_signed(zeros(s.group)) : zeros(s.group)));

  const Expr code = is_int8 ? as_signed(codes(index)) : nibble;
  Expr level = cast<float>(cast<int32_t>(code) - s.factors(s.group)[1]);
  if (format == QuantFormat::fp8) level = widen_e4m3(cast<uint32_t>(codes(index)));
  if (format == QuantFormat::mxfp4) level = 2 * widen_e2m1(nibble);
  if (format == QuantFormat::nvfp4) level = widen_e2m1(nibble);
  s.out(s.position, s.group) = level * s.factors(s.group)[0] * global_scale;
  return s;
}

}  // namespace halmoe::algorithms
