// Widens a matrix and swaps its axes, as a weight gradient's left operand needs.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct Transpose {
  Var column{"column"}, row{"row"};
  Func widened{"widened"}, swapped{"swapped"}, out{"transposed"};
};

inline Transpose transpose(DType type, const Func& source) {
  Transpose s;
  s.widened(s.row, s.column) = widen(type, source(s.row, s.column));
  s.swapped(s.column, s.row) = s.widened(s.row, s.column);
  s.out(s.column, s.row) = s.swapped(s.column, s.row);
  return s;
}

}  // namespace halmoe::algorithms
