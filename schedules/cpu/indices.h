// Where a linkable kernel checks and sorts its indices. An experiment's schedule keeps both.
#pragma once

#include "generators/algorithms/grouped_matmul.h"

namespace halmoe::schedules::cpu {

/// Before every other stage, so that a bad index stops the call before any output is written.
inline void checked_indices(Halide::Func& checked) {
  checked.compute_root();
}

inline void sorted_keys(algorithms::SortedKeys& s) {
  for (Halide::Func table : {s.counts, s.ends, s.table}) table.compute_root();
}

}  // namespace halmoe::schedules::cpu
