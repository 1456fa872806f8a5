// How a grouped matmul is cut into pieces of work, each one tile of its result.
#pragma once

#include "generators/algorithms/gpu/planning.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::algorithms {

inline Expr pieces_of(const Expr& total, int piece) {
  return (total + (piece - 1)) / piece;
}

inline Expr index_below(const Expr& index, const Expr& count) {
  return unsafe_promise_clamped(index, 0, count - 1);
}

/// For one that the wrapper or a guard keeps within its buffer. Halide wants some bound.
inline Expr any_index(const Expr& index) {
  return index_below(index, 1 << 30);
}

/// Of numbers that are not negative, which takes half the instructions.
inline Expr quotient(const Expr& a, const Expr& b) {
  return cast<int32_t>(cast<uint32_t>(a) / cast<uint32_t>(b));
}

/// A persistent block takes a piece of work in each round. Any other takes one.
struct Rounds {
  Expr blocks, count;

  Rounds(const Expr& works, bool is_persistent, const Expr& multiprocessors)
      : blocks(is_persistent ? max(min(works, multiprocessors), 1) : works),
        count(is_persistent ? (works + blocks - 1) / blocks : 1) {}

  [[nodiscard]] Expr work(const Expr& round, const Expr& block) const {
    return round * blocks + block;
  }
};

/// Sorted rows times their experts' weights. The pieces go through a tile's strips of columns
/// first, so that they share its rows in the cache. Position p of the sorted order is row order(p)
/// of the output, and reads row order(p) / uses of the input, or row p if `uses` is 0.
struct ProjectionWork {
  Func tiles;  ///< (ListedField, tile)
  Expr tile_count, strips, experts;
  Func order;
  Expr is_reordered;  ///< Or else order(p) counts as p.
  Expr positions, uses;

  [[nodiscard]] Expr count() const { return strips * tile_count; }
  [[nodiscard]] Expr strip(const Expr& work) const {
    return index_below(work - quotient(work, strips) * strips, strips);
  }
  /// A tile whose rows have no expert gives zeros.
  [[nodiscard]] Expr has_expert(const Expr& work) const {
    return field(layouts::cuda::kListedExpert, work) < experts;
  }
  [[nodiscard]] Expr expert(const Expr& work) const {
    return clamp(field(layouts::cuda::kListedExpert, work), 0, experts - 1);
  }
  /// None, past the last piece.
  [[nodiscard]] Expr rows(const Expr& work) const {
    return select(quotient(work, strips) < tile_count, field(layouts::cuda::kListedRows, work), 0);
  }
  /// Rows past a tile's last may be any.
  [[nodiscard]] Expr position(const Expr& row, const Expr& work) const {
    return index_below(min(field(layouts::cuda::kListedFirstRow, work) + row, positions - 1),
                       positions);
  }
  [[nodiscard]] Expr target(const Expr& row, const Expr& work) const {
    const Expr sorted = position(row, work);
    return index_below(select(is_reordered, order(sorted), sorted), positions);
  }
  [[nodiscard]] Expr source(const Expr& row, const Expr& work) const {
    return index_below(
        select(uses == 0, position(row, work), quotient(target(row, work), max(uses, 1))),
        positions);
  }

 private:
  [[nodiscard]] Expr field(int name, const Expr& work) const {
    return tiles(name, index_below(min(quotient(work, strips), tile_count - 1), tile_count));
  }
};

/// The gradient of the weights, whose depth is a group's positions. `ends` must not decrease, or
/// pass the last position.
struct WgradWork {
  Func ends;
  Expr groups;
  Expr across, down;  ///< The tiles of a group.
  Func order;
  Expr positions;

  [[nodiscard]] Expr count() const { return across * down * groups; }
  [[nodiscard]] Expr exists(const Expr& work) const {
    return quotient(work, across * down) < groups;
  }
  [[nodiscard]] Expr group(const Expr& work) const {
    return index_below(min(quotient(work, across * down), groups - 1), groups);
  }
  [[nodiscard]] Expr band(const Expr& work) const {
    return index_below(quotient(work, across) - quotient(work, across * down) * down, down);
  }
  [[nodiscard]] Expr strip(const Expr& work) const {
    return index_below(work - quotient(work, across) * across, across);
  }
  [[nodiscard]] Expr start(const Expr& work) const { return start_of(ends, groups, group(work)); }
  [[nodiscard]] Expr depth(const Expr& work) const {
    return select(exists(work), ends(group(work)) - start(work), 0);
  }
  /// Position p is row order(p) / uses of an operand, or row p if its `uses` is 0.
  [[nodiscard]] Expr source(const Expr& in_group, const Expr& uses, const Expr& work) const {
    const Expr position = index_below(min(start(work) + in_group, positions - 1), positions);
    return index_below(select(uses == 0, position, quotient(order(position), max(uses, 1))),
                       positions);
  }
};

}  // namespace halmoe::algorithms
