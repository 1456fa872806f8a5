// Planning, for devices whose indices the wrapper cannot read. Every sum is over integers and has
// one owner, so there are no atomics. No index is trusted: a bad one counts as -1, for none.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

/// `map`, with -1 for each entry outside [0, count).
inline Func entries_below(const Func& map, const Expr& count) {
  const Var position("position");
  Func checked(map.name() + "_checked");
  checked(position) = select(map(position) >= 0 && map(position) < count, map(position), -1);
  return checked;
}

/// out(i, j, k) = first + (i, j, k) . steps + index * index_step, or -1 unless the index, which is
/// unsigned and of any width, is below `limit`. A limit of -1 admits any.
inline Func locate(const Func& indices, const Expr& limit, const Expr& index_step,
                   const Expr& first, const std::array<Expr, 3>& steps) {
  const Var i("i");
  const Var j("j");
  const Var k("k");
  const Expr index = cast<uint64_t>(indices(i, j, k));
  const Expr is_valid = limit < 0 || index < cast<uint64_t>(limit);
  const Expr taken = cast<int32_t>(min(index, cast<uint64_t>(max(limit - 1, 0)))) * index_step;
  Func out("located");
  out(i, j, k) = select(is_valid, first + i * steps[0] + j * steps[1] + k * steps[2] + taken, -1);
  return out;
}

/// Defines `passed` as how many of `count` entries pass a test that only leading ones pass.
/// Whatever the entries are, a test that more of them pass never gives less.
inline void binary_search(Func& passed, const std::vector<Var>& at, const Expr& count,
                          const std::function<Expr(const Expr& entry)>& passes) {
  const Expr bits = 32 - count_leading_zeros(count);
  const RDom step(0, bits, "step");
  passed(at) = 0;
  const Expr probe = passed(at) + (1 << cast<uint32_t>(bits - 1 - step));
  passed(at) =
      select(probe <= count && passes(unsafe_promise_clamped(min(probe, count) - 1, 0, count - 1)),
             probe, passed(at));
}

struct Invert {
  RDom position;
  Func out{"inverse"};
};

/// out(map(i)) = i, and -1 elsewhere. `map` has `size` entries. `out` has `count`, and a spare one
/// that takes the writes of bad entries.
inline Invert invert(const Func& map, const Expr& size, const Expr& count) {
  Invert s;
  s.position = RDom(0, size, "position");
  const Expr entry = map(s.position);
  s.out(Var("entry")) = -1;
  s.out(clamp(select(entry < 0, count, entry), 0, count)) = s.position;
  return s;
}

inline Expr start_of(const Func& ends, const Expr& groups, const Expr& group) {
  return select(group == 0, 0, ends(clamp(group - 1, 0, groups - 1)));
}

struct FindGroups {
  Func passed{"passed"}, out{"group_of_row"};
};

/// Each row's group, by a binary search of `ends`. A row past the last end gets `groups`.
inline FindGroups find_groups(const Func& ends, const Expr& groups) {
  FindGroups s;
  const Var row("row");
  binary_search(s.passed, {row}, groups, [&](const Expr& group) { return ends(group) <= row; });
  s.out(row) = s.passed(row);
  return s;
}

}  // namespace halmoe::algorithms
