// The packed layout of quantised weights, written and read. A panel holds the stored words of
// `width` columns side by side, so a vector is one word of several columns.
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

/// One column's block, as it was stored.
inline Block packed_block(QuantFormat format, const Func& words, const Func& headers, int width,
                          const Expr& column, const Expr& block) {
  const Expr flipped(layout_of(format).flipped_bits);
  return {.header = headers(column % width, block, column / width), .word = [=](const Expr& index) {
            return words(column % width, index, block, column / width) ^ flipped;
          }};
}

}  // namespace halmoe::algorithms
