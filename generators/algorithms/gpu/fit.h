// Values on their way between two products may be too large for float16, or too small. Divided by a
// power of two they fit, and the next product's sums are multiplied by it.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

/// The largest finite magnitude of each row, which `lanes` look for side by side.
struct Largest {
  Var lane{"lane"}, row{"row"};
  Func of_lane{"of_lane"};  ///< (lane, row)
  RDom pass, any_lane;
  Func bits{"largest"};  ///< (row)
  Func out{"factor"};
  int lanes;

  Largest(const Func& rows, const Expr& width, int lanes) : lanes(lanes) {
    pass = RDom(0, (width + (lanes - 1)) / lanes, "pass");
    const Expr size = magnitude_bits(rows(min(pass * lanes + lane, width - 1), row));
    of_lane(lane, row) = 0;
    of_lane(lane, row) = max(of_lane(lane, row), select(size < 0x7f800000, size, 0));
    any_lane = RDom(0, lanes, "any_lane");
    bits(row) = 0;
    bits(row) = max(bits(row), of_lane(any_lane, row));
  }
};

/// The power of two that leaves a magnitude just under 2^15.
inline Expr factor_for(const Expr& bits) {
  return two_to(max((bits >> 23) - (127 + 14), -100));
}

inline Expr fitted(const Expr& value, const Expr& factor) {
  return narrow(DType::f16, value * reinterpret<float>(0x7f000000 - reinterpret<int32_t>(factor)));
}

}  // namespace halmoe::algorithms
