// Writes and reads pair panels, which layouts/pair_panels.h describes.
#pragma once

#include <array>

#include "generators/algorithms/floats.h"
#include "layouts/pair_panels.h"

namespace halmoe::algorithms {

using layouts::kPairPanelWidth;
using layouts::kWordSquareSide;

/// The word of two values that lie side by side in memory. It becomes one load.
inline Expr pair_along(const Func& halves, const Expr& pair, const Expr& row) {
  return concat_bits({halves(2 * pair, row), halves(2 * pair + 1, row)});
}

/// The word of two values in consecutive rows.
inline Expr pair_across(const Func& halves, const Expr& column, const Expr& pair) {
  return cast<uint32_t>(halves(column, 2 * pair)) |
         (cast<uint32_t>(halves(column, 2 * pair + 1)) << 16);
}

struct PackPairs {
  Var position{"position"}, pair{"pair"}, panel{"panel"};
  Func out{"panels"};
};

/// From weights(column, depth).
inline PackPairs pack_pairs(const Func& weights) {
  PackPairs s;
  s.out(s.position, s.pair, s.panel) =
      pair_across(weights, s.panel * kPairPanelWidth + s.position, s.pair);
  return s;
}

struct TransposeWords {
  Var column{"column"}, row{"row"};
  Var element{"element"}, across{"across"}, down{"down"};
  /// A square as one list, in the source's order and then after each shuffle.
  std::array<Func, 5> squares;
  Func out{"transposed"};
};

/// out(column, row) = word(row, column). Moving a square's even elements before its odd ones
/// rotates the eight bits of an element's index by one, so four such shuffles swap row and column.
/// Spelled out like this, each vector of a shuffle is one instruction.
inline TransposeWords transpose_words(const std::function<Expr(Expr, Expr)>& word) {
  constexpr int kSide = kWordSquareSide;
  constexpr int kHalf = kSide * kSide / 2;
  TransposeWords s;
  s.squares[0](s.element, s.across, s.down) =
      word(s.down * kSide + s.element % kSide, s.across * kSide + s.element / kSide);
  for (std::size_t i = 1; i < s.squares.size(); ++i) {
    s.squares[i](s.element, s.across, s.down) =
        s.squares[i - 1](s.element % kHalf * 2 + s.element / kHalf, s.across, s.down);
  }
  s.out(s.column, s.row) =
      s.squares.back()(s.row % kSide * kSide + s.column % kSide, s.column / kSide, s.row / kSide);
  return s;
}

/// Dot-product instructions are recognised by a cast from Halide's own bfloat16.
inline Expr widen_factor(const Expr& bits) {
  return cast<float>(reinterpret(BFloat(16), bits));
}

/// The widened weight at (column, depth), from halves(half, position, pair, panel).
inline Expr unpack_half(const Func& halves, const Expr& column, const Expr& depth) {
  return widen_factor(
      halves(depth % 2, column % kPairPanelWidth, depth / 2, column / kPairPanelWidth));
}

/// The same, from words(position, pair, panel).
inline Expr unpack_word(const Func& words, const Expr& column, const Expr& depth) {
  const Expr word = words(column % kPairPanelWidth, depth / 2, column / kPairPanelWidth);
  return reinterpret<float>(select(depth % 2 == 0, word << 16, word & Expr(0xffff0000u)));
}

}  // namespace halmoe::algorithms
