// Decodes a record's codes to 16-bit floats, a pair of depths at a time. Levels are exact. The
// scale and the offset are rounded to 16 bits, and so is the weight.
//
// An integer becomes a float with no conversion. In bfloat16 a byte is a subnormal as it lies, and
// a product brings it into range. float16's range is too narrow for that, so there a code goes into
// the mantissa of a power of two, which is then subtracted.
#pragma once

#include <span>

#include "generators/algorithms/pair_arithmetic.h"
#include "generators/algorithms/records/codes.h"

namespace halmoe::algorithms::records {

class PairDecoder {
 public:
  using Words = std::function<Expr(const Expr&)>;

  PairDecoder(const RecordLayout& layout, const PairArithmetic& pairs)
      : layout_(layout), codes_(layout.codes), pairs_(pairs) {}

  /// Weights come out divided by this, and their sums must be multiplied by it. It leaves a scale
  /// room to bring a subnormal into range by itself, which saves an instruction for each pair.
  [[nodiscard]] float divisor() const { return is_one_product() ? 0x1p32f : 1; }

  /// The factors that `decode` takes, before they are rounded.
  [[nodiscard]] Factors adapted(const Factors& exact) const {
    const Expr scale = exact.scale * static_cast<float>(1 / unit() / divisor());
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

    const Integers codes =
        is_table(codes_.book) ? looked_up(word(pair / 4), pair % 4) : linear(word, pair);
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

 private:
  /// Two codes as floats, each times 2^shift.
  struct Integers {
    Expr bits, shift;
  };

  [[nodiscard]] bool is_bfloat16() const { return pairs_.type() == DType::bf16; }
  [[nodiscard]] bool has_offset() const {
    return layout_.scales.has_offset() && !layout_.scales.has_zero_points;
  }
  [[nodiscard]] bool is_one_product() const {
    return is_bfloat16() && layout_.encoding && !layout_.scales.has_offset();
  }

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

  /// Each half of the table gives seven bits for its own codes, and zero for the others. That is
  /// too few for iq4's levels, but its first eight are the negative ones, so it keeps magnitudes.
  [[nodiscard]] Integers looked_up(const Expr& word, const Expr& pair) const {
    const bool is_iq4 = codes_.book == Codebook::iq4;
    const Buffer<uint8_t> levels = table_of(codes_);
    const auto half_of_table = [&](int first_code, const Expr& codes) {
      std::array<uint32_t, 2> table{};
      for (int i = 0; i < 8; ++i) {
        const int level = levels(first_code + i) - codes_.zero;
        table.at(i / 4) |= static_cast<uint32_t>(is_iq4 ? std::abs(level) : level + zero())
                           << (i % 4 * 8);
      }
      return pairs_.permute(Expr(table[0]), Expr(table[1]), codes >> cast<uint32_t>(pair / 2 * 16));
    };
    const Expr low = half_of_table(0, word);
    const Expr high = half_of_table(8, word ^ Expr(0x88888888U));
    const Expr four = is_iq4 ? high - low + Expr(0x80808080U) : high + low;
    return {pairs_.permute(four, pairs_.constant(power()),
                           select(pair % 2 == 0, Expr(0x5150U), Expr(0x5352U))),
            0};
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
};

}  // namespace halmoe::algorithms::records
