// Reads packed float weights back, as a plain float32 matrix.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct WidenPanels {
  Var column{"column"}, depth{"depth"};
  Func out{"widened"};
};

/// `weight(column, depth)` reads one layout.
inline WidenPanels widen_panels(const std::function<Expr(Expr, Expr)>& weight) {
  WidenPanels s;
  s.out(s.column, s.depth) = weight(s.column, s.depth);
  return s;
}

}  // namespace halmoe::algorithms
