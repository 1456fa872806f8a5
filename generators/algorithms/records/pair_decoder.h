// Decodes a record's codes to 16-bit floats, a pair of depths at a time. Levels are exact. The
// scale and the offset are rounded to 16 bits, and so is the weight.
//
// An integer becomes a float with no conversion. In bfloat16 a byte is a subnormal as it lies, and
// a product brings it into range. float16's range is too narrow for that, so there a code goes into
// the mantissa of a power of two, which is then subtracted.
//
// Where a scale can be that product by itself, which saves an instruction for each pair, it must be
// very large. So in bfloat16 a column's scales are multiplied by its gain, a power of two that is
// as large as they leave room for. Whatever it falls short by is made up in the column's sums.
#pragma once

#include <span>

#include "generators/algorithms/gpu/pair_arithmetic.h"
#include "generators/algorithms/records/codes.h"

namespace halmoe::algorithms::records {

class PairDecoder {
 public:
  PairDecoder(const RecordLayout& layout, const PairArithmetic& pairs)
      : layout_(layout), codes_(layout.codes), pairs_(pairs) {}

  /// Those that are best kept in registers: the first word of each table, and for iq4, -1.
  [[nodiscard]] std::vector<Expr> constants() const {
    if (!is_table(codes_.book)) return {};
    if (codes_.has_grid()) return {table_word(0)};
    return {table_word(0), table_word(2), Expr(0xffffffffU)};
  }
  void read_constants_from(Words held) { held_ = std::move(held); }

  [[nodiscard]] bool takes_gains() const { return is_bfloat16() && layout_.has_column_gains(); }
  /// As bfloat16, for scales under two to the `exponent`, which is not negative.
  [[nodiscard]] Expr gain_for(const Expr& exponent) const {
    return cast<uint16_t>((largest_gain() + 127 - min(exponent, 127)) << 7);
  }
  /// Sums must be multiplied by these two. Their product could overflow.
  [[nodiscard]] Expr shortfall(const Expr& gain) const {
    return reinterpret<float>(
        (Expr(static_cast<uint32_t>(largest_gain() + 254) << 7) - cast<uint32_t>(gain)) << 16);
  }
  [[nodiscard]] float least_shortfall() const {
    return static_cast<float>(std::ldexp(1 / unit(), -largest_gain()));
  }

  /// The factors that `decode` takes, before they are rounded and meet any gain.
  [[nodiscard]] Factors adapted(const Factors& exact) const {
    const Expr scale = takes_gains() ? exact.scale : exact.scale * static_cast<float>(1 / unit());
    if (layout_.scales.has_zero_points)
      return {scale, exact.offset * static_cast<float>(-unit()) - static_cast<float>(power())};
    return {scale, exact.offset + exact.scale * static_cast<float>(zero())};
  }

  /// Pair `pair` of those whose words `word` gives. Its factors are in half `half` of theirs.
  [[nodiscard]] Expr decode(const Words& word, const Expr& pair, const Factors& factors,
                            const Expr& half) const {
    if (!layout_.encoding) return word(pair);
    const Expr scale = pairs_.repeat(factors.scale, half);
    if (codes_.book == Codebook::e2m1)
      return pairs_.multiply(small_float(word, pair, kE2m1Places, 1), scale);
    if (codes_.book == Codebook::e4m3)
      return pairs_.multiply(small_float(word, pair, kE4m3Places, 3), scale);

    return scaled(is_table(codes_.book) ? iq4(word(pair / 4), pair % 4) : linear(word, pair),
                  factors, half);
  }

  /// The same in a codebook format, where `ranks` gives each of the lane's entries.
  [[nodiscard]] Expr decode_entries(const Words& ranks, const Expr& flags, const Expr& pair,
                                    const Factors& factors, const Expr& half) const {
    if (codes_.entry_values == 4) {
      // A magnitude under its sign is a subnormal.
      const Expr signs = (flags << cast<uint32_t>(pair / 2)) & Expr(0x80808080U);
      Expr level = pairs_.permute(look_up(0, ranks(pair / 2)), signs,
                                  select(pair % 2 == 0, Expr(0x5140U), Expr(0x7362U)));
      if (!is_bfloat16()) level = pairs_.multiply(level, pairs_.constant(0x1p15));
      return pairs_.multiply(level, pairs_.repeat(factors.scale, half));
    }
    // There are three ranks, so a flag fits into the third bit of a pick.
    const Expr picks =
        pairs_.masked_xor(flags_of_octet(flags, pair / 4), Expr(0x44444444U), ranks(pair / 4));
    const Expr four = look_up(0, picks >> cast<uint32_t>(pair / 2 % 2 * 16));
    return scaled(two_of(four, pair % 2), factors, half);
  }

 private:
  /// Two codes as floats, each times 2^shift.
  struct Integers {
    Expr bits, shift;
  };

  [[nodiscard]] Expr scaled(const Integers& codes, const Factors& factors, const Expr& half) const {
    const Expr scale = pairs_.repeat(factors.scale, half);
    if (is_one_product()) {
      // Both are exact, because the zero is a power of two.
      const auto scale_times = [&](const Expr& factor) {
        return pairs_.repeat(pairs_.multiply(factors.scale, factor), half);
      };
      const Expr own_scale = select(codes.shift == 0, scale, scale_times(lowered(1, codes.shift)));
      return pairs_.multiply_add(codes.bits, own_scale,
                                 scale_times(pairs_.constant(-zero() * unit())));
    }
    const Expr to_zero = layout_.scales.has_zero_points
                             ? pairs_.repeat(factors.offset, half)
                             : pairs_.constant(-power() - zero() * unit());
    const Expr level =
        pairs_.multiply_add(codes.bits, lowered(is_bfloat16() ? 0x1p127 : 1, codes.shift), to_zero);
    return has_offset() ? pairs_.multiply_add(level, scale, pairs_.repeat(factors.offset, half))
                        : pairs_.multiply(level, scale);
  }

  [[nodiscard]] bool is_bfloat16() const { return pairs_.type() == DType::bf16; }
  [[nodiscard]] bool has_offset() const {
    return layout_.scales.has_offset() && !layout_.scales.has_zero_points;
  }
  [[nodiscard]] bool is_one_product() const {
    return is_bfloat16() && layout_.encoding && !layout_.scales.has_offset();
  }

  /// Its exponent.
  [[nodiscard]] int largest_gain() const { return std::min(-std::ilogb(unit()), 127); }

  /// What a level of 1 is, when it meets its scale. In float16, levels stay near 1, so that the
  /// scale of a weight that the type holds well is no subnormal.
  [[nodiscard]] double unit() const {
    const bool is_integer = codes_.book == Codebook::linear || is_table(codes_.book);
    if (is_one_product()) return is_integer ? 0x1p-133 : placed_unit();
    if (is_bfloat16()) return 0x1p-6;
    if (codes_.book == Codebook::e4m3) return placed_unit();
    return std::ldexp(1.0, is_table(codes_.book) ? -7 : 1 - codes_.bits);
  }
  /// The same for a small float that has only been moved. The levels of e2m1 are twice its values.
  [[nodiscard]] double placed_unit() const {
    return std::ldexp(1.0, (codes_.book == Codebook::e2m1 ? 0 : 7) - pairs_.exponent_bias());
  }
  /// What a code is added to.
  [[nodiscard]] double power() const {
    return is_bfloat16() ? 0 : std::ldexp(unit(), pairs_.mantissa_bits());
  }
  /// With an offset, levels count from the middle, which keeps it small, and so its rounding error.
  [[nodiscard]] int zero() const {
    if (codes_.has_grid()) return 64;
    return has_offset() ? 1 << (codes_.bits - 1) : codes_.zero;
  }

  /// A power of two, divided by 2^shift.
  [[nodiscard]] Expr lowered(double value, const Expr& shift) const {
    return pairs_.constant(value) -
           cast<uint32_t>(shift) * in_both_halves(1U << pairs_.mantissa_bits());
  }

  [[nodiscard]] Integers linear(const Words& word, const Expr& pair) const {
    const int bits = codes_.bits;
    const Expr first = pair * bits;
    const Expr in_place = is_bfloat16() && 8 % bits == 0 ? first % 8 : 0;
    const Expr shift = cast<uint32_t>(first % 16 - in_place);
    const Expr all = in_both_halves((1U << bits) - 1) << cast<uint32_t>(in_place);
    const Expr here = all & ((Expr(0xffffU) >> shift) * in_both_halves(1));
    const Expr codes = pairs_.masked_xor(word(first / 16) >> shift, here, pairs_.constant(power()));
    if (16 % bits == 0) return {codes, in_place};
    const Expr next = word(min(first / 16 + 1, bits - 1)) << (16 - shift);
    return {select(first % 16 + bits > 16, pairs_.masked_xor(next, all ^ here, codes), codes), 0};
  }

  /// In the third bit of each nibble.
  [[nodiscard]] Expr flags_of_octet(const Expr& flags, const Expr& octet) const {
    const Expr first = cast<uint32_t>(flag_bit(layout_, 8 * octet));
    if (layout_.grid.flags == kLaneDepth)
      return select(octet < 2, flags << (2 - first), flags >> (first - 2));
    return reinterpret<uint32_t>(reinterpret<int32_t>(flags << (31 - first)) >> 31);
  }

  /// Of iq4's two tables, the second takes its codes inverted.
  [[nodiscard]] uint32_t table_byte(int pick) const {
    const auto level = [&](int code) { return table_of(codes_)(code) - codes_.zero; };
    if (!codes_.has_grid()) return std::abs(level(pick < 8 ? pick : pick ^ 7));
    if (codes_.entry_values == 8) return level(pick / 4 * 8 + pick % 4) + zero();
    // In float16 the largest power of two leaves a subnormal short of the unit.
    return level(pick) * (is_bfloat16() ? 1 : static_cast<int>(unit() / (0x1p-24 * 0x1p15)));
  }
  /// A table is two words.
  [[nodiscard]] Expr table_word(int word) const {
    uint32_t bytes = 0;
    for (int i = 0; i < 4; ++i) bytes |= table_byte(4 * word + i) << (8 * i);
    return Expr(bytes);
  }
  [[nodiscard]] Expr constant(int index) const {
    return held_ ? held_(index) : constants().at(index);
  }
  [[nodiscard]] Expr look_up(int table, const Expr& picks) const {
    return pairs_.permute(constant(table), table_word(2 * table + 1), picks);
  }
  [[nodiscard]] Integers two_of(const Expr& four_bytes, const Expr& which) const {
    return {pairs_.permute(four_bytes, pairs_.constant(power()),
                           select(which == 0, Expr(0x5150U), Expr(0x5352U))),
            0};
  }

  /// Each half of the table gives seven bits for its own codes, and zero for the others. That is
  /// too few for a level, but the first eight are the negative ones, so it keeps magnitudes.
  [[nodiscard]] Integers iq4(const Expr& word, const Expr& pair) const {
    const Expr picks = word >> cast<uint32_t>(pair / 2 * 16);
    const Expr low = look_up(0, picks);
    // A product inverts them, because the unit for bitwise instructions is the busier one.
    const Expr high = look_up(1, picks * constant(2) + constant(2));
    return two_of(high - low + Expr(0x80808080U), pair % 2);
  }

  /// A small float in the low bits of the exponent and the high ones of the mantissa has its own
  /// value, but for a power of two.
  [[nodiscard]] Expr small_float(const Words& words, const Expr& pair,
                                 std::span<const FloatPlace> places, int mantissa) const {
    const int count = static_cast<int>(places.size());
    const Expr word = words(pair / count);
    const int to = pairs_.mantissa_bits() - mantissa;
    const Expr sign = in_both_halves(0x8000);
    const Expr magnitude = in_both_halves(((1U << (codes_.bits - 1)) - 1) << to);
    std::vector<Expr> placed;
    for (const FloatPlace& place : places) {
      const Expr for_sign = word << (15 - place.sign);
      placed.push_back(15 - place.sign == to - place.magnitude
                           ? for_sign & (sign | magnitude)
                           : pairs_.masked_xor(shifted_left(word, to - place.magnitude), magnitude,
                                               for_sign & sign));
    }
    const Expr small = mux(pair % count, placed);
    const double factor = unit() / placed_unit();
    return factor == 1 ? small : pairs_.multiply(small, pairs_.constant(factor));
  }

  const RecordLayout& layout_;
  const layouts::Codes& codes_;
  PairArithmetic pairs_;
  Words held_;
};

}  // namespace halmoe::algorithms::records
