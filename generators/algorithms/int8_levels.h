// Quantised weights times rows that are rounded to 8 bits, with a scale for each group. A group's
// products are summed exactly, in integers: in pairs, then in runs that fit 16 bits, then in all.
#pragma once

#include "generators/algorithms/block_matmul.h"

namespace halmoe::algorithms {

struct RoundRows {
  Var position{"position"}, group{"group"}, row{"row"}, kind{"kind"};
  RDom within;
  Func peak{"peak"}, total{"total"}, codes{"codes"}, totals{"totals"};
};

/// From x(depth, row): codes(position, group, row), and totals(kind, group, row). A NaN or an
/// infinity goes into its group's scale. This needs strict floats.
inline RoundRows round_rows(QuantFormat format, const Func& x) {
  RoundRows s;
  const BlockLayout layout = layout_of(format);
  const auto at = [&](const Expr& position) {
    return x(s.group * layout.group_values + position, s.row);
  };
  s.within = RDom(0, layout.group_values, "within");
  s.peak(s.group, s.row) = 0;
  s.peak(s.group, s.row) = max(s.peak(s.group, s.row), magnitude_bits(at(s.within)));
  const Expr scale = reinterpret<float>(s.peak(s.group, s.row)) / 127;
  const auto code_at = [&](const Expr& position) {
    const Expr ratio = at_least(at(position) / scale, -127.0f);
    return cast<int32_t>(round(select(ratio < 127, ratio, 127.0f)));
  };
  s.codes(s.position, s.group, s.row) = saturating_cast<int8_t>(code_at(s.position));
  s.total(s.group, s.row) += code_at(s.within);
  const Expr negated = scale * cast<float>(-s.total(s.group, s.row));
  s.totals(s.kind, s.group, s.row) = select(s.kind == int{kConstant}, negated * layout.zero,
                                            s.kind == int{kNegated}, negated, scale);
  return s;
}

struct Int8BlockMatmul : BlockMatmul {
  Var byte{"byte"}, half{"half"}, run{"run"};  ///< Bytes and halves count through all columns.
  RDom in_pair, in_run, in_group;
  Func levels{"levels"}, level_bytes{"level_bytes"}, codes{"codes"}, code_bytes{"code_bytes"};
  Func pair_sum{"pair_sum"}, run_sum{"run_sum"}, dot{"dot"};
};

/// x(quad, row, tile) is the codes of `round_rows`, four in a word.
inline Int8BlockMatmul int8_block_matmul(QuantFormat format, const Func& x, const Func& totals,
                                         const Func& words, const Func& headers, int width,
                                         const Func& start, const Expr& blocks) {
  Int8BlockMatmul s;
  const BlockLayout layout = layout_of(format);
  const int quads = layout.group_values / 4;
  const Decoded weights = decode(
      format, packed_block(format, words, headers, width, s.column, s.block), s.group, s.quad);
  const Expr number = s.block * layout.groups() + s.group;
  s.levels(s.column, s.quad, s.group, s.block) =
      layout.level_bits == 4
          ? detail::field_of(weights.quad, low_bit(format, s.group, s.quad, 0), 4)
          : weights.quad;
  s.codes(s.column, s.row, s.tile, s.quad, s.group, s.block) =
      x(number * quads + s.quad, s.row, s.tile);
  s.level_bytes(s.byte, s.quad, s.group, s.block) =
      extract_bits<uint8_t>(s.levels(s.byte / 4, s.quad, s.group, s.block), 8 * (s.byte % 4));
  s.code_bytes(s.byte, s.row, s.tile, s.quad, s.group, s.block) = extract_bits<int8_t>(
      s.codes(s.byte / 4, s.row, s.tile, s.quad, s.group, s.block), 8 * (s.byte % 4));

  // Nothing saturates; x86 has this sum of byte products in its saturating form alone.
  s.in_pair = RDom(0, 2, "in_pair");
  const Expr byte = 2 * s.half + s.in_pair;
  s.pair_sum(s.half, s.row, s.tile, s.quad, s.group, s.block) = cast<int16_t>(0);
  s.pair_sum(s.half, s.row, s.tile, s.quad, s.group, s.block) =
      saturating_add(s.pair_sum(s.half, s.row, s.tile, s.quad, s.group, s.block),
                     widening_mul(s.level_bytes(byte, s.quad, s.group, s.block),
                                  s.code_bytes(byte, s.row, s.tile, s.quad, s.group, s.block)));
  const int run = std::numeric_limits<int16_t>::max() / ((2 * 127) << layout.value_bits);
  s.in_run = RDom(0, run, "in_run");
  s.run_sum(s.half, s.row, s.tile, s.run, s.group, s.block) +=
      s.pair_sum(s.half, s.row, s.tile, s.run * run + s.in_run, s.group, s.block);
  s.in_group = RDom(0, 2, 0, quads / run, "in_group");
  s.dot(s.column, s.row, s.tile, s.group, s.block) += cast<int32_t>(
      s.run_sum(2 * s.column + s.in_group.x, s.row, s.tile, s.in_group.y, s.group, s.block));

  // Even a constant of zero is added: the compiler may order a product of three as it likes.
  s.group_sum(s.column, s.row, s.tile, s.group, s.block) =
      cast<float>(s.dot(s.column, s.row, s.tile, s.group, s.block)) *
          totals(int{kRowScale}, number, s.row, s.tile) +
      totals(int{kConstant}, number, s.row, s.tile);
  sum_groups(s, layout, weights, totals, start, blocks);
  return s;
}

}  // namespace halmoe::algorithms
