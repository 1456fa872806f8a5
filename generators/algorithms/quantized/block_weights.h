// From codes and factors to levels, scales and offsets, the same for panels and stored blocks.
#pragma once

#include <optional>

#include "generators/algorithms/quantized/block_panels.h"

namespace halmoe::algorithms {

/// The level of each 4-bit code.
inline Buffer<uint8_t> table_of(const layouts::Codes& codes) {
  using enum layouts::Codebook;
  const std::map<layouts::Codebook, std::array<int, 16>> books{
      {e2m1, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}},
      {iq4, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}},
      {iq3_s, {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}},
      {iq3_xxs, {2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31}},
      {iq2, {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}},
      {iq1, {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}}};
  const auto& levels = books.at(codes.book);
  Buffer<uint8_t> table(std::ssize(levels), "level_table");
  table.for_each_element([&](int code) { table(code) = levels.at(code) + codes.zero; });
  return table;
}

inline Expr widen_number(layouts::Number number, const Expr& stored) {
  using enum layouts::Number;
  switch (number) {
    case none:
      return 1.0f;
    case u8:
    case i8:
      return cast<float>(cast<int32_t>(stored));
    case f16:
      return widen(DType::f16, stored);
    case bf16:
      return widen(DType::bf16, stored);
    case f32:
      return stored;
    case half_e8m0:
      return half_of_e8m0(cast<uint32_t>(stored));
    case half_e4m3:
      return widen(DType::f16, e4m3_as_float16_bits(stored)) * (kE4m3OverFloat16 / 2);
  }
  throw std::invalid_argument("halmoe: the factor's type is unknown");
}

inline Expr product_of(const Format& format, const Coded& coded, layouts::Factor of_group,
                       layouts::Factor of_block) {
  const auto widened = [&](layouts::Factor factor) {
    return widen_number(format.scales.numbers[factor], coded.factors[factor]);
  };
  if (!format.scales.has(of_block)) return widened(of_group);
  return format.scales.has(of_group) ? widened(of_group) * widened(of_block) : widened(of_block);
}

inline Expr scale_of(const Format& format, const Coded& coded) {
  const Expr scale = product_of(format, coded, layouts::kGroupScale, layouts::kBlockScale);
  return format.codes.book == layouts::Codebook::e4m3 ? scale * kE4m3OverFloat16 : scale;
}

/// Only for a format that has one.
inline Expr offset_of(const Format& format, const Coded& coded) {
  const Expr factor = product_of(format, coded, layouts::kGroupOffset, layouts::kBlockOffset);
  return format.scales.has_zero_points ? -factor * scale_of(format, coded) : factor;
}

/// Byte `index` of a word, less `zero`, as a float. The byte is placed in the mantissa of a power
/// of two, whose subtraction then takes the zero along.
inline Expr byte_less_zero(const Expr& word, const Expr& index, const Expr& zero) {
  const Expr is_low = index % 2 == 0;
  const Expr bits =
      select(index < 2, word, word >> 16) & select(is_low, Expr(0xffU), Expr(0xff00U));
  const Expr power = select(is_low, 0x1p23f, 0x1p15f);
  return reinterpret<float>(bits | reinterpret<uint32_t>(power)) - (power + zero);
}

/// Byte `index` of a word, times `scale`. The middle bytes are masked where they lie, which saves a
/// shift, and the scale makes up for it.
inline Expr scaled_byte(const Expr& word, const Expr& index, const Expr& scale) {
  const Expr bits =
      select(index == 3, word >> 24, word & (Expr(0xffU) << cast<uint32_t>(index * 8)));
  return cast<float>(cast<int32_t>(bits)) *
         select(index == 1, scale * 0x1p-8f, index == 2, scale * 0x1p-16f, scale);
}

/// The weights of a matmul. A panel's blocks are single steps, but for a codebook format.
struct BlockWeights {
  const Format* format = nullptr;
  int steps_in_block = 1;
  std::optional<StoredColumns> stored;  ///< If they are read in place.
  Var column{"column"}, byte{"byte"}, quad{"quad"}, depth{"depth"}, group{"group"};
  Var step{"step"}, block{"block"};
  Buffer<uint8_t> table;
  Var entry{"entry"};
  Func entries{"entries"}, ranks{"ranks"};  ///< (column, entry, step, block), from a grid
  Func codes{"codes"}, code_bytes{"bytes_of_codes"},
      looked_up{"looked_up"};       ///< Bytes count through all columns.
  Func levels{"levels"};            ///< (column, quad, step, block), but for FP8
  Func half_levels{"half_levels"};  ///< (column, depth, step, block), for FP8 alone
  /// (column, depth, step, block): each level less its zero, or if `are_floats_scaled`, the weight.
  /// So a weight of 0 is exactly that, and its activation cannot swamp the others in a sum.
  Func floats{"float_levels"};
  Func scale{"scale"}, offset{"offset"},
      zero_point{"zero_point"};  ///< (column, group, step, block)

  explicit BlockWeights(const Panels& panels)
      : format(&format_of(panels.encoding)),
        steps_in_block(layouts::run_values(*format) / kStepValues) {
    define(panels);
  }

  explicit BlockWeights(const StoredColumns& source)
      : format(&format_of(source.encoding)),
        steps_in_block(steps_of_block(source.encoding)),
        stored(source) {
    define(source);
  }

  [[nodiscard]] bool are_floats_scaled() const {
    return format->scales.has_offset() && !format->scales.has_zero_points;
  }

 private:
  void define(const auto& source) {
    const Coded coded = source.read(column, block, {step, quad, group});
    scale(column, group, step, block) = scale_of(*format, coded);
    if (format->scales.has_offset()) offset(column, group, step, block) = offset_of(*format, coded);
    if (format->codes.book == layouts::Codebook::e4m3) {
      half_levels(column, depth, step, block) =
          e4m3_as_float16_bits(source.read(column, block, {step, depth, group}).quad);
      floats(column, depth, step, block) =
          widen(DType::f16, half_levels(column, depth, step, block));
      return;
    }
    const Expr of_quad = format->codes.has_grid() ? from_grid(source, coded) : coded.quad;
    levels(column, quad, step, block) = format->codes.has_table() ? look_up(of_quad) : of_quad;
    const Expr word = levels(column, depth / 4, step, block);
    const std::vector<Expr> its_group{column, depth / format->scales.group_values, step, block};
    if (are_floats_scaled()) {
      floats(column, depth, step, block) =
          scaled_byte(word, depth % 4, scale(its_group)) + offset(its_group);
      return;
    }
    Expr zero = static_cast<float>(format->codes.zero);
    if (format->scales.has_zero_points) {
      zero_point(column, group, step, block) =
          product_of(*format, coded, layouts::kGroupOffset, layouts::kBlockOffset);
      zero = zero_point(its_group);
    }
    floats(column, depth, step, block) = byte_less_zero(word, depth % 4, zero);
  }

  Expr from_grid(const auto& source, const Coded& coded) {
    const int quads = format->codes.entry_values / 4;
    const Buffer<uint32_t> grid = grid_of(source.encoding);
    entries(column, entry, step, block) =
        source.read(column, block, {step, entry * quads, 0}).entry;
    ranks(column, entry, step, block) =
        grid(unsafe_promise_clamped(entries(column, entry, step, block), 0, grid.dim(0).max()));
    return grid_codes(*format, ranks(column, quad / quads, step, block), coded, quad);
  }

  Expr look_up(const Expr& quad_of_codes) {
    table = table_of(format->codes);
    codes(column, quad, step, block) = quad_of_codes;
    code_bytes(byte, quad, step, block) =
        extract_bits<uint8_t>(codes(byte / 4, quad, step, block), 8 * (byte % 4));
    const Expr code = code_bytes(byte, quad, step, block);
    looked_up(byte, quad, step, block) = table(unsafe_promise_clamped(cast<int32_t>(code), 0, 15));
    return word_at([&](const Expr& at) { return looked_up(at, quad, step, block); }, 4 * column);
  }
};

}  // namespace halmoe::algorithms
