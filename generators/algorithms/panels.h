// The packed layout of weights, written and read. A panel is `width` columns at every depth, and
// is indexed (position, depth, panel), so that the matmul reads one contiguous stream.
//
// bfloat16 panels pair column c with column c + width / 2 in one 32-bit word. Widening a vector is
// then one shift or one mask, with no shuffle.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct Pack {
  Var position{"position"}, depth{"depth"}, panel{"panel"};
  Func words{"words"}, out{"panels"};
};

/// What the panels' buffer holds.
inline Type panel_word(DType type) {
  if (type == DType::bf16) return UInt(32);
  return type == DType::f16 ? UInt(16) : Float(8 * size_of(type));
}

/// Packs weights(column, depth). If `is_ragged`, the last column repeats to fill the panels.
inline Pack pack(DType type, const Func& weights, int width, const Expr& columns,
                 const Expr& is_ragged) {
  Pack s;
  const auto at = [&](const Expr& position) {
    const Expr column = s.panel * width + position;
    return weights(select(is_ragged, min(column, columns - 1), column), s.depth);
  };
  if (type == DType::bf16) {
    s.words(s.position, s.depth, s.panel) =
        cast<uint32_t>(at(s.position)) | (cast<uint32_t>(at(s.position + width / 2)) << 16);
  } else {
    s.words(s.position, s.depth, s.panel) = at(s.position);
  }
  s.out(s.position, s.depth, s.panel) = s.words(s.position, s.depth, s.panel);
  return s;
}

/// Packs complex weights(part, column, depth) as reals: c + di becomes [[c, d], [-d, c]].
inline Pack pack_complex(const Func& weights, int width, const Expr& columns) {
  Pack s;
  const Expr column = min(s.panel * (width / 2) + s.position / 2, columns - 1);
  const Expr part = weights((s.position + s.depth) % 2, column, s.depth / 2);
  s.out(s.position, s.depth, s.panel) = select(s.depth % 2 > s.position % 2, -part, part);
  return s;
}

/// The widened weight at (column, depth).
inline Expr unpack(DType type, const Func& panels, int width, const Expr& column,
                   const Expr& depth) {
  if (type != DType::bf16) return widen(type, panels(column % width, depth, column / width));
  const int half = width / 2;
  const Expr word = panels(column % half, depth, column / width);
  return reinterpret<float>(select((column / half) % 2 == 0, word << 16, word & Expr(0xffff0000u)));
}

}  // namespace halmoe::algorithms
