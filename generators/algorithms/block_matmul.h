// The matmul on quantised weights. A panel holds the stored words of `width` columns side by side,
// so a vector is one word of several columns.
//
// A level is masked where it lies in its word, and converted: two operations. That leaves it too
// large by a power of two, and off by a constant. Both are the same for every column, so the rows
// make up for them, once: `prepare_rows` divides by the power, and sums what the constant adds.
#pragma once

#include "generators/algorithms/block_formats.h"

namespace halmoe::algorithms {

struct PackBlocks {
  Var position{"position"}, word{"word"}, block{"block"}, panel{"panel"};
  Func loaded{"loaded"}, words{"words"}, headers{"headers"};
};

/// Packs bytes(byte, column). The last column repeats to fill the panels.
inline PackBlocks pack_blocks(QuantFormat format, const Func& bytes, int width,
                              const Expr& columns) {
  PackBlocks s;
  const Expr column = min(s.panel * width + s.position, columns - 1);
  const Block stored =
      stored_block(format, [&](const Expr& byte) { return bytes(byte, column); }, s.block);
  s.loaded(s.position, s.word, s.block, s.panel) = stored.word(s.word);
  s.words(s.position, s.word, s.block, s.panel) =
      s.loaded(s.position, s.word, s.block, s.panel) ^ Expr(layout_of(format).flipped_bits);
  s.headers(s.position, s.block, s.panel) = stored.header;
  return s;
}

struct PrepareRows {
  Var position{"position"}, group{"group"}, row{"row"}, kind{"kind"};
  RDom within;
  Func total{"total"}, scaled{"scaled"}, totals{"totals"};
};

/// From x(depth, row): scaled(position, group, row), and totals(kind, group, row). Kind 0 starts a
/// group's sum of levels, and kind 1 multiplies its minimum.
inline PrepareRows prepare_rows(QuantFormat format, const Func& x) {
  PrepareRows s;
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
      (two_to(bit_of(s.within)) * select(s.kind == 0, constant, -1.0f));
  s.totals(s.kind, s.group, s.row) = s.total(s.kind, s.group, s.row);
  return s;
}

struct BlockMatmul {
  Var column{"column"}, row{"row"}, tile{"tile"}, quad{"quad"}, group{"group"}, block{"block"};
  RDom levels;          ///< (word, field) of one group
  RDom groups, minima;  ///< (group, block)
  Func quads{"quads"}, scale{"scale"}, minimum{"minimum"};
  Func group_sum{"group_sum"}, sum{"sum"}, out{"product"};
};

/// out = start + x * weights, with x(depth, row, tile) and totals(kind, group, row, tile) from
/// `prepare_rows`, and words and headers from `pack_blocks`.
inline BlockMatmul block_matmul(QuantFormat format, const Func& x, const Func& totals,
                                const Func& words, const Func& headers, int width,
                                const Func& start, const Expr& blocks) {
  BlockMatmul s;
  const BlockLayout layout = layout_of(format);
  const Expr position = s.column % width;
  const Expr panel = s.column / width;
  const Block packed{.header = headers(position, s.block, panel), .word = [&](const Expr& index) {
                       return words(position, index, s.block, panel) ^ Expr(layout.flipped_bits);
                     }};
  const Decoded decoded = decode(format, packed, s.group, s.quad);
  s.quads(s.column, s.quad, s.group, s.block) =
      layout.is_direct() ? decoded.quad ^ Expr(0x80000000U) : decoded.quad;
  s.scale(s.column, s.group, s.block) = decoded.scale;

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
  s.group_sum(s.column, s.row, s.tile, s.group, s.block) = totals(0, number, s.row, s.tile);
  s.group_sum(s.column, s.row, s.tile, s.group, s.block) +=
      cast<float>(level) * x(number * layout.group_values + 4 * quad + byte, s.row, s.tile);

  s.groups = RDom(0, layout.groups(), 0, blocks, "groups");
  s.sum(s.column, s.row, s.tile) = start(s.column, s.row, s.tile);
  s.sum(s.column, s.row, s.tile) += s.scale(s.column, s.groups.x, s.groups.y) *
                                    s.group_sum(s.column, s.row, s.tile, s.groups.x, s.groups.y);
  if (layout.has_minimum) {
    // Apart from the scales: the compiler may order a sum of three terms as it likes.
    s.minima = RDom(0, layout.groups(), 0, blocks, "minima");
    s.minimum(s.column, s.group, s.block) = decoded.minimum;
    s.sum(s.column, s.row, s.tile) +=
        s.minimum(s.column, s.minima.x, s.minima.y) *
        totals(1, s.minima.y * layout.groups() + s.minima.x, s.row, s.tile);
  }
  s.out(s.column, s.row, s.tile) = s.sum(s.column, s.row, s.tile);
  return s;
}

}  // namespace halmoe::algorithms
