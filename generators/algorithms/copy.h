// Moves a matrix, and perhaps changes its float type.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct Copy {
  Var column{"column"}, row{"row"};
  Func out{"copied"};
};

inline Copy copy(const Func& source) {
  Copy s;
  s.out(s.column, s.row) = source(s.column, s.row);
  return s;
}

inline Copy convert(const Func& source, DType from, DType to) {
  Copy s;
  s.out(s.column, s.row) = narrow(to, widen(from, source(s.column, s.row)));
  return s;
}

}  // namespace halmoe::algorithms
