// Unpacking runs inside tasks, on one panel. It serves saving and merging, so it stays scalar.
#pragma once

#include "generators/algorithms/unpack.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// A whole step at a time, so that each code's word and shift are constants.
inline void unpack_codes(algorithms::Unpack& s) {
  s.out.unroll(s.index, layouts::kStepValues / 2, TailStrategy::RoundUp);
}

inline void unpack_numbers(algorithms::Unpack& s) {
  s.out.reorder(s.row, s.index);
}

}  // namespace halmoe::schedules::cpu
