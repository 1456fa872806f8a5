// Quantised weights times rows that are rounded to 8 bits, with a scale for each group. A group's
// products are summed exactly, in integers.
//
// A level's zero and a group's offset only ever multiply a sum of the row's values, which is staged
// with the row as its `total`. No format has both, so under a zero the total is times minus that.
#pragma once

#include "generators/algorithms/quantized/block_matmul.h"

namespace halmoe::algorithms {

using layouts::ByteProducts;

/// What a rounded row has for each group.
enum RowNumber : std::uint8_t { kRowScale, kRowTotal };

/// Its word in a step of the row.
inline Expr row_number(const Expr& group, RowNumber which) {
  return kStepQuads + 2 * group + int{which};
}

struct RoundRows {
  Var position{"position"}, word{"word"}, group{"group"}, row{"row"}, step{"step"};
  RDom within, pairs;
  Func peak{"peak"}, pair_peak{"pair_peak"}, scale{"scale"}, codes{"codes"}, total{"total"};
  Func words{"words"}, out{"rounded"};
};

/// From x(depth, row): rounded(word, row, step). With
/// `limits_pairs`, codes 2i and 2i + 1 add up to at most 127 in size. A NaN or an infinity goes
/// into its group's scale. This needs strict floats.
inline RoundRows round_rows(const Func& x, int group_values, bool limits_pairs,
                            const Expr& total_factor) {
  RoundRows s;
  const auto at = [&](const Expr& position) {
    return x(s.step * kStepValues + s.group * group_values + position, s.row);
  };
  const std::vector<Var> place{s.group, s.row, s.step};
  s.within = RDom(0, group_values, "within");
  s.peak(place) = 0;
  s.peak(place) = max(s.peak(place), magnitude_bits(at(s.within)));
  // The smallest normal number, whose reciprocal is finite.
  Expr scale_bits = max(magnitude_bits(reinterpret<float>(s.peak(place)) / 127), 1 << 23);
  if (limits_pairs) {
    // 126 leaves room for both to round up, and two equal values are exact.
    s.pairs = RDom(0, group_values / 2, "pairs");
    s.pair_peak(place) = 0;
    s.pair_peak(place) = max(s.pair_peak(place),
                             magnitude_bits(0.5f * at(2 * s.pairs) + 0.5f * at(2 * s.pairs + 1)));
    scale_bits = max(scale_bits, magnitude_bits(reinterpret<float>(s.pair_peak(place)) / 63));
  }
  s.scale(place) = reinterpret<float>(scale_bits);

  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Expr shifted = at(s.position) * (1 / s.scale(place)) + 12582912.0f;
  s.codes(s.position, s.group, s.row, s.step) = cast<int8_t>(reinterpret<int32_t>(shifted));
  s.total(place) += cast<int16_t>(s.codes(s.within, s.group, s.row, s.step));

  const int quads = group_values / 4;
  const RDom quad(0, quads, "quad");
  s.words(s.word, s.row, s.step) = undef<uint32_t>();
  for (int group = 0; group < kStepValues / group_values; ++group) {
    s.words(group * quads + quad, s.row, s.step) = reinterpret<uint32_t>(
        word_at([&](const Expr& byte) { return s.codes(byte, group, s.row, s.step); }, 4 * quad));
    const Expr scale = s.scale(group, s.row, s.step);
    const Expr total = scale * (cast<float>(s.total(group, s.row, s.step)) * total_factor);
    s.words(row_number(group, kRowScale), s.row, s.step) = reinterpret<uint32_t>(scale);
    s.words(row_number(group, kRowTotal), s.row, s.step) = reinterpret<uint32_t>(total);
  }
  s.out(s.word, s.row, s.step) = s.words(s.word, s.row, s.step);
  return s;
}

struct Int8BlockMatmul : BlockMatmul {
  using BlockMatmul::BlockMatmul;
  Var byte{"byte"}, half{"half"};  ///< They count through all columns.
  Var quad{"quad"}, run{"run"};
  Func codes{"broadcast_codes"}, level_bytes{"level_bytes"}, code_bytes{"code_bytes"};
  Func dot{"dot"};  ///< As `part_sum`.
  RDom in_group;
  // For sums in 16 bits.
  RDom in_pair, in_run;
  Func pair_sum{"pair_sum"}, run_sum{"run_sum"};

  [[nodiscard]] int quads() const { return weights.format->scales.group_values / 4; }
  [[nodiscard]] Expr product(const Expr& at_byte, const Expr& at_quad) const {
    return widening_mul(level_bytes(at_byte, at_quad, step, block),
                        code_bytes(at_byte, row, at_quad, step, block));
  }
};

inline void sum_byte_products(Int8BlockMatmul& s) {
  s.in_group = RDom(0, 4, 0, s.quads(), "in_group");
  s.dot(s.column, s.row, s.part, s.step, s.block) +=
      cast<int32_t>(s.product(4 * s.column + s.in_group.x, s.part * s.quads() + s.in_group.y));
}

/// The same sum as x86 has it without VNNI: in pairs, then in runs that fit 16 bits, then in all.
inline void sum_byte_products_in_16_bits(Int8BlockMatmul& s) {
  // Nothing saturates, but the instruction for pairs has no other form.
  s.in_pair = RDom(0, 2, "in_pair");
  s.pair_sum(s.half, s.row, s.quad, s.step, s.block) = cast<int16_t>(0);
  s.pair_sum(s.half, s.row, s.quad, s.step, s.block) =
      saturating_add(s.pair_sum(s.half, s.row, s.quad, s.step, s.block),
                     s.product(2 * s.half + s.in_pair, s.quad));

  const unsigned fitting =
      std::numeric_limits<int16_t>::max() / (2 * 127 * s.weights.format->codes.largest_level());
  const int run = std::clamp(static_cast<int>(std::bit_floor(fitting)), 1, s.quads());
  s.in_run = RDom(0, run, "in_run");
  s.run_sum(s.half, s.row, s.run, s.step, s.block) +=
      s.pair_sum(s.half, s.row, s.run * run + s.in_run, s.step, s.block);
  const int runs = s.quads() / run;
  s.in_group = RDom(0, 2, 0, runs, "in_group");
  s.dot(s.column, s.row, s.part, s.step, s.block) += cast<int32_t>(
      s.run_sum(2 * s.column + s.in_group.x, s.row, s.part * runs + s.in_group.y, s.step, s.block));
}

/// x(word, row, step) is from `round_rows`.
inline Int8BlockMatmul int8_block_matmul(const BlockWeights& weights, ByteProducts products,
                                         const Func& x, const Func& start, const Expr& steps) {
  Int8BlockMatmul s(weights);
  const layouts::Codes& codes = weights.format->codes;
  s.codes(s.column, s.row, s.quad, s.step, s.block) = x(s.quad, s.row, s.step_number());
  s.code_bytes(s.byte, s.row, s.quad, s.step, s.block) =
      extract_bits<int8_t>(s.codes(s.byte / 4, s.row, s.quad, s.step, s.block), 8 * (s.byte % 4));
  const bool is_signed = products == ByteProducts::signed_by_signed;
  const bool has_lost_zero = is_signed && layouts::has_wide_levels(codes);
  Expr levels = weights.levels(s.byte / 4, s.quad, s.step, s.block);
  if (has_lost_zero) levels = levels ^ Expr(0x80808080U);  // That subtracts 128.
  s.level_bytes(s.byte, s.quad, s.step, s.block) =
      extract_bits(is_signed ? Int(8) : UInt(8), levels, 8 * (s.byte % 4));
  if (products == ByteProducts::in_16_bits) {
    sum_byte_products_in_16_bits(s);
  } else {
    sum_byte_products(s);
  }

  Func totals("totals");
  totals(s.row, s.part, s.step) =
      reinterpret<float>(x(row_number(s.part, kRowTotal), s.row, s.step));
  Expr sum = cast<float>(s.dot(s.column, s.row, s.part, s.step, s.block)) *
             reinterpret<float>(x(row_number(s.part, kRowScale), s.row, s.step_number()));
  const bool has_offset = weights.format->scales.has_offset();
  if (codes.zero != 0 && !has_lost_zero) sum += totals(s.row, s.part, s.step_number());
  if (has_offset && has_lost_zero) sum += 128 * totals(s.row, s.part, s.step_number());
  s.part_sum(s.column, s.row, s.part, s.step, s.block) = sum;
  sum_parts(s, groups_of_step(*weights.format), start, steps, [&](const Expr& before) {
    const RDom& at = s.parts;
    const Expr scaled = before + weights.scale(s.column, at.x, at.y, at.z) *
                                     s.part_sum(s.column, s.row, at.x, at.y, at.z);
    if (!has_offset) return scaled;  // NOLINT(performance-no-automatic-move): it is a handle.
    return scaled + weights.offset(s.column, at.x, at.y, at.z) *
                        totals(s.row, at.x, at.z * weights.steps_in_block + at.y);
  });
  return s;
}

}  // namespace halmoe::algorithms
