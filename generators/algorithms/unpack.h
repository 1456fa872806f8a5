// One panel of layouts/block_panels.h back into rows, as safetensors checkpoints store them.
#pragma once

#include "generators/algorithms/quantized/block_formats.h"

namespace halmoe::algorithms {

struct Unpack {
  Var index{"index"}, row{"row"};
  Func out{"rows"};
};

/// out(byte, row), from codes(position, word, step, panel) of 4 or 8 bits.
inline Unpack unpack_codes(Encoding encoding, const Func& codes, const Expr& last_step) {
  constexpr int kStep = layouts::kStepValues;
  Unpack s;
  const auto code = [&](const Expr& depth) -> Expr {
    const Expr step = unsafe_promise_clamped(depth / kStep, 0, last_step);
    if (encoding == Encoding::fp8) return codes(s.row, depth % kStep, step, 0);
    const int bits = layouts::format_of(encoding).codes.bits;
    const Expr quad = depth % kStep / 4;
    const Expr first_bit = cast<uint32_t>(depth % 4 * 8 + quad / bits * bits);
    return cast<uint8_t>((codes(s.row, quad % bits, step, 0) >> first_bit) & ((1 << bits) - 1));
  };
  Expr byte = code(s.index);
  if (encoding == Encoding::int8) byte = byte ^ cast<uint8_t>(0x80);
  if (encoding == Encoding::int4) byte = code(2 * s.index) | (code(2 * s.index + 1) << 4);
  s.out(s.index, s.row) = byte;
  return s;
}

/// out(group, row), from a factor's plane(position, group, panel). Signed zero points were packed
/// with 128 added.
inline Unpack unpack_numbers(const Func& plane, bool are_signed) {
  Unpack s;
  const Expr number = plane(s.row, s.index, 0);
  s.out(s.index, s.row) = are_signed ? number ^ cast<uint8_t>(0x80) : number;
  return s;
}

}  // namespace halmoe::algorithms
