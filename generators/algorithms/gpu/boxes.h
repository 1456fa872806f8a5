// Reading a buffer as Hopper's tensor copy engine does.
#pragma once

#include <Halide.h>

namespace halmoe::algorithms {

using namespace Halide;

inline constexpr const char* kElementOrZero = "element_or_zero";

/// An element of an input, or 0 outside of it. Where `is_named`, it may only be copied to shared
/// memory, by loops that BoxCopies goes over.
inline Expr element_or_zero(const ImageParam& input, std::vector<Expr> at, bool is_named) {
  if (!is_named) return BoundaryConditions::constant_exterior(input, 0)(at);
  at.insert(at.begin(), Expr(input.name()));
  return Internal::Call::make(input.type(), kElementOrZero, at, Internal::Call::PureExtern);
}

}  // namespace halmoe::algorithms
