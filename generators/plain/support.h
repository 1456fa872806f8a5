// What the public kernels share. No wrapper stands before them, so they check their own arguments.
#pragma once

#include <vector>

#include "generators/support.h"

namespace halmoe::generators {

/// The type of a public buffer. The algorithms see half precision as bits.
inline Type element_type(DType dtype) {
  return dtype == DType::bf16 ? BFloat(16) : Float(8 * size_of(dtype));
}

inline Func as_stored(DType dtype, const Func& elements) {
  Func stored("stored");
  stored(_) = reinterpret(storage_type(dtype), elements(_));
  return stored;
}

/// It keeps the variables of `stored`, so that a schedule fits either.
inline Func as_elements(DType dtype, const Func& stored) {
  Func elements("result");
  elements(stored.args()) = reinterpret(element_type(dtype), stored(stored.args()));
  return elements;
}

/// The entries of `map`, which fail the call unless they are -1 or below `count`.
inline Func checked_map(const Func& map, const std::string& name, const Expr& count) {
  const Var i("i");
  Func checked("checked");
  checked(i) = require(map(i) >= -1 && map(i) < count, map(i), name, "at", i, "is", map(i),
                       "but must be from -1 to", count - 1);
  return checked;
}

template <class... Buffers>
void require_elements(Internal::GeneratorBase& generator, Buffers&... buffers) {
  const auto require = [&](auto& buffer) {
    for (int axis = 0; axis < buffer.dimensions(); ++axis) {
      generator.add_requirement(buffer.dim(axis).extent() > 0, ImageParam(buffer).name(),
                                "must not be empty");
    }
  };
  (require(buffers), ...);
}

}  // namespace halmoe::generators
