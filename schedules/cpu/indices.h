// Where a linkable kernel checks and sorts its indices.
#pragma once

#include "generators/algorithms/plan.h"

namespace halmoe::schedules::cpu {

/// Before every other stage, so that a bad index stops the call before any output is written.
inline void checked_indices(Halide::Func& checked) {
  checked.compute_root();
}

/// On one core: a plan costs a few nanoseconds for each assignment.
inline void plan_tables(algorithms::Plan& s) {
  for (Halide::Func table : {s.tallies, s.ends, s.row_of_assignment, s.assignment_of_row}) {
    table.compute_root();
  }
}

}  // namespace halmoe::schedules::cpu
