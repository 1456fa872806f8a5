// What the linkable kernels share. No wrapper stands before them, so they check their own
// arguments.
#pragma once

#include <vector>

#include "generators/support.h"
#include "schedules/cpu/indices.h"

namespace halmoe::generators {

/// The type of a public buffer. The algorithms see half precision as bits.
inline Type element_type(DType dtype) {
  return dtype == DType::bf16 ? BFloat(16) : Float(8 * size_of(dtype));
}

void hold_elements(DType dtype, auto&... buffers) {
  (buffers.set_type(element_type(dtype)), ...);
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

/// A buffer of (slot, token), as a function of the assignment.
inline Func by_assignment(const ImageParam& slots) {
  const Var i("i");
  const Expr top_k = slots.dim(0).extent();
  return lambda(i, slots(unsafe_promise_clamped(i % top_k, 0, top_k - 1),
                         unsafe_promise_clamped(i / top_k, 0, slots.dim(1).extent() - 1)));
}

/// The entries of `map`, which fail the call unless they are from `lowest` to count - 1.
inline Func checked_map(const Func& map, const std::string& name, const Expr& count,
                        int lowest = -1) {
  const Var i("i");
  Func checked("checked");
  checked(i) = require(map(i) >= lowest && map(i) < count, map(i), name, "at", i, "is", map(i),
                       "but must be from", lowest, "to", count - 1);
  schedules::cpu::checked_indices(checked);
  return checked;
}

/// The same for the ends of groups. The result is 0 at -1.
inline Func checked_ends(const GeneratorInput<Buffer<int32_t, 1>>& offsets, const Expr& rows) {
  const Var group("group");
  const Func given = BoundaryConditions::constant_exterior(offsets, 0);
  Func ends("ends");
  ends(group) =
      require(given(group) >= given(group - 1) && given(group) <= rows, given(group), "offsets at",
              group, "is", given(group), "but must be from", given(group - 1), "to", rows);
  schedules::cpu::checked_indices(ends);
  return ends;
}

inline void require_assignments(Internal::GeneratorBase& generator, const std::string& name,
                                const Expr& given, const Expr& tokens, const Expr& top_k) {
  generator.add_requirement(cast<int64_t>(tokens) * top_k == given, name, "has", given,
                            "entries, but must have", top_k, "for each of", tokens, "tokens");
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
