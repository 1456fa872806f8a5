// A plan as one serial counting sort. planning.h and sorting.h have a device's parallel steps.
#pragma once

#include "generators/algorithms/gpu/planning.h"

namespace halmoe::algorithms {

struct PlanSizes {
  Expr assignments, experts;
  Expr rows;  ///< At least as many as any ids could fill.
  Expr pad_to = 1;
  Expr capacity = 0;  ///< 0 for none.
};

struct Plan {
  Func tallies{"tallies"};
  Func ends{"group_ends"};  ///< (expert), and 0 at -1
  Func row_of_assignment{"assigned_row"};
  Func assignment_of_row;
};

/// Sorts `ids(assignment)` stably. Each must be an expert, or -1 for none.
inline Plan plan(const Func& ids, const PlanSizes& p) {
  Plan s;
  const Var i("i");
  // A stage writes one table, so this one holds a count for each id from -1 on, and then each
  // assignment's rank among those of its id. Step 0 notes the rank, and step 1 counts it.
  const auto count_of = [&](const Expr& id) {
    return unsafe_promise_clamped(id, -1, p.experts - 1);
  };
  const auto rank_of = [&](const Expr& assignment) { return p.experts + assignment; };
  const RDom turn({{0, 2}, {0, p.assignments}}, "turn");
  s.tallies(i) = 0;
  s.tallies(select(turn.x == 0, rank_of(turn.y), count_of(ids(turn.y)))) =
      s.tallies(count_of(ids(turn.y))) + turn.x;

  const RDom expert(0, p.experts, "expert");
  const Expr padded = (s.tallies(expert) + p.pad_to - 1) / p.pad_to * p.pad_to;
  s.ends(i) = 0;
  s.ends(expert) = s.ends(expert - 1) + select(p.capacity > 0, p.capacity, padded);

  const Expr rank = s.tallies(rank_of(i));
  const Expr has_row = ids(i) >= 0 && (p.capacity == 0 || rank < p.capacity);
  s.row_of_assignment(i) = select(has_row, s.ends(count_of(max(ids(i), 0) - 1)) + rank, -1);
  s.assignment_of_row = invert(s.row_of_assignment, p.assignments, p.rows).out;
  return s;
}

}  // namespace halmoe::algorithms
