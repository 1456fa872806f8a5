// Quantised weights times float32 rows.
//
// A level is masked where it lies in its word, and converted: two operations. That leaves it too
// large by a power of two, and off by a constant. Both are the same for every column, so the rows
// make up for them, once: `scale_rows` divides by the power, and sums what the constant adds.
#pragma once

#include "generators/algorithms/block_matmul.h"

namespace halmoe::algorithms {

struct ScaleRows {
  Var position{"position"}, group{"group"}, row{"row"}, kind{"kind"};
  RDom within;
  Func total{"total"}, scaled{"scaled"}, totals{"totals"};
};

/// From x(depth, row): scaled(position, group, row), and totals(kind, group, row).
inline ScaleRows scale_rows(QuantFormat format, const Func& x) {
  ScaleRows s;
  const BlockLayout layout = layout_of(format);
  const auto bit_of = [&](const Expr& position) {
    return low_bit(format, s.group, position / 4, position % 4);
  };
  s.scaled(s.position, s.group, s.row) =
      x(s.group * layout.group_values + s.position, s.row) * two_to(-bit_of(s.position));

  s.within = RDom(0, layout.group_values, "within");
  const Expr is_signed = bit_of(s.within) + layout.level_bits == 32;
  const int lost = layout.is_direct() ? 1 << (layout.level_bits - 1) : 0;
  const Expr constant = cast<float>(select(is_signed, lost, 0) - layout.zero);
  // From the scaled values, which may have replaced x.
  s.total(s.kind, s.group, s.row) +=
      s.scaled(s.within, s.group, s.row) *
      (two_to(bit_of(s.within)) * select(s.kind == int{kConstant}, constant, -1.0f));
  s.totals(s.kind, s.group, s.row) = s.total(s.kind, s.group, s.row);
  return s;
}

struct FloatBlockMatmul : BlockMatmul {
  RDom levels;  ///< (word, field) of one group
  Func quads{"quads"};
};

/// x(depth, row, tile) and `totals` are from `scale_rows`; words and headers from `pack_blocks`.
inline FloatBlockMatmul float_block_matmul(QuantFormat format, const Func& x, const Func& totals,
                                           const Func& words, const Func& headers, int width,
                                           const Func& start, const Expr& blocks) {
  FloatBlockMatmul s;
  const BlockLayout layout = layout_of(format);
  const Decoded weights = decode(
      format, packed_block(format, words, headers, width, s.column, s.block), s.group, s.quad);
  s.quads(s.column, s.quad, s.group, s.block) =
      layout.is_direct() ? weights.quad ^ Expr(0x80000000U) : weights.quad;

  // One mask serves a run of words, so the field is the outer loop.
  const int quads_in_word = format == QuantFormat::q4_0 ? 2 : 1;
  const int run = layout.group_values / 4 / quads_in_word;
  s.levels = RDom(0, run, 0, 4 * quads_in_word, "levels");
  const Expr quad = s.levels.y % quads_in_word * run + s.levels.x;
  const Expr byte = s.levels.y / quads_in_word;
  const Expr mask = Expr((1U << layout.level_bits) - 1)
                    << cast<uint32_t>(low_bit(format, s.group, quad, byte));
  const Expr level = reinterpret<int32_t>(s.quads(s.column, quad, s.group, s.block) & mask);
  const Expr number = s.block * layout.groups() + s.group;
  s.group_sum(s.column, s.row, s.tile, s.group, s.block) =
      totals(int{kConstant}, number, s.row, s.tile);
  s.group_sum(s.column, s.row, s.tile, s.group, s.block) +=
      cast<float>(level) * x(number * layout.group_values + 4 * quad + byte, s.row, s.tile);

  sum_groups(s, layout, weights, totals, start, blocks);
  return s;
}

}  // namespace halmoe::algorithms
