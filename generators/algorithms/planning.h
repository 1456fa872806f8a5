// Planning, for devices whose indices the wrapper cannot read. Every sum is over integers and has
// one owner, so there are no atomics. No index is trusted: a bad one counts as -1, for none.
#pragma once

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

/// A stage that is made from a sum at each of its points.
struct Tally {
  Func sum, out;

  explicit Tally(const std::string& name) : sum(name + "_sum"), out(name) {}
};

struct SortParameters {
  Expr assignments, experts;
  Expr chunk_size, chunks;
  Expr pad_to;
  Expr capacity;  ///< -1 for none.
};

struct Sort {
  Tally histogram{"histogram"};  ///< (expert, chunk)
  Tally earlier{"earlier"};      ///< (expert, chunk): the histogram, summed over earlier chunks
  Tally counts{"asked"};         ///< (expert)
  Tally ends{"group_ends"};      ///< (expert)
  Tally rows{"rows"};            ///< (assignment): its row, or -1
};

/// A stable counting sort. An assignment's rank in its expert is the count of that expert in
/// earlier chunks, plus the count before it in its own.
inline Sort sort(const Func& expert_ids, const SortParameters& p) {
  Sort s;
  const Var expert("expert");
  const Var chunk("chunk");
  const Var assignment("assignment");
  const auto one_if = [](const Expr& condition) { return select(condition, 1, 0); };
  const RDom member(0, p.chunk_size, "member");
  const auto is_named = [&](const Expr& id, const Expr& in_chunk, const Expr& before) {
    const Expr other = in_chunk * p.chunk_size + member;
    return one_if(expert_ids(clamp(other, 0, p.assignments - 1)) == id && other < before);
  };
  s.histogram.sum(expert, chunk) += is_named(expert, chunk, p.assignments);
  s.histogram.out(expert, chunk) = s.histogram.sum(expert, chunk);

  const RDom any_chunk(0, p.chunks, "any_chunk");
  s.earlier.sum(expert, chunk) += s.histogram.out(expert, any_chunk) * one_if(any_chunk < chunk);
  s.earlier.out(expert, chunk) = s.earlier.sum(expert, chunk);
  s.counts.sum(expert) += s.histogram.out(expert, any_chunk);
  s.counts.out(expert) = s.counts.sum(expert);

  const auto rows_of = [&](const Expr& e) {
    return select(p.capacity >= 0, p.capacity,
                  (s.counts.out(e) + p.pad_to - 1) / p.pad_to * p.pad_to);
  };
  const RDom any_expert(0, p.experts, "any_expert");
  s.ends.sum(expert) += rows_of(any_expert) * one_if(any_expert <= expert);
  s.ends.out(expert) = s.ends.sum(expert);

  const Expr id = expert_ids(assignment);
  const Expr own = clamp(id, 0, p.experts - 1);
  const Expr own_chunk = clamp(assignment / p.chunk_size, 0, p.chunks - 1);
  s.rows.sum(assignment) += is_named(id, own_chunk, assignment);
  const Expr rank = s.earlier.out(own, own_chunk) + s.rows.sum(assignment);
  s.rows.out(assignment) =
      select(id == own && rank < rows_of(own), s.ends.out(own) - rows_of(own) + rank, -1);
  return s;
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

struct FindGroups {
  Func passed{"passed"}, out{"group_of_row"};
};

/// Each row's group, by a binary search of `ends`. A row past the last end gets `groups`.
inline FindGroups find_groups(const Func& ends, const Expr& groups) {
  FindGroups s;
  const Var row("row");
  const Expr bits = 32 - count_leading_zeros(groups);
  const RDom step(0, bits, "step");
  s.passed(row) = 0;
  const Expr probe = s.passed(row) + (1 << cast<uint32_t>(bits - 1 - step));
  const Expr is_past = probe <= groups && ends(clamp(probe - 1, 0, groups - 1)) <= row;
  s.passed(row) = select(is_past, probe, s.passed(row));
  s.out(row) = s.passed(row);
  return s;
}

}  // namespace halmoe::algorithms
