// What the whole grouped matmuls share. A group's rows are cut into bands of equal height, which
// makes the iteration space rectangular.
#pragma once

#include <functional>

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

struct GroupedSizes {
  Expr rows, depth, columns, groups;
};

/// The output's coordinates for a row, after the column.
using Placement = std::function<std::vector<Expr>(const Expr& row)>;

/// The rows from ends(group - 1) to ends(group) of x, times that group's weights.
struct GroupedProduct {
  DType type;  ///< Of the weights.
  GroupedSizes sizes;
  Func x;     ///< (depth, row), widened
  Func w;     ///< (column, depth, group), as stored
  Func ends;  ///< In order and within the rows, and 0 at -1.
  /// (column, ...). A way of multiplying adds one update, which writes the rows of every group.
  Func out;
  Placement place = [](const Expr& row) { return std::vector<Expr>{row}; };
  /// What `out` holds for a float32 sum.
  std::function<Expr(const Expr& sum)> finish = [](const Expr& sum) { return sum; };

  void write(const Expr& row, const Expr& sum) const {
    std::vector<Expr> at = place(unsafe_promise_clamped(row, 0, sizes.rows - 1));
    at.insert(at.begin(), out.args().front());
    out(at) = finish(sum);
  }
};

struct Bands {
  /// Loop bounds cannot depend on data, so there are as many as any ends could need, and the last
  /// may go unused.
  Expr count;
  Func until{"bands_until"};  ///< (group)
  Func group{"group_of_band"}, first_row{"first_row"};
  Func rows{"rows_of_band"};  ///< From its first to its group's end. At most 0 if it is unused.
};

inline Bands cut_into_bands(const GroupedProduct& p, const Expr& band_rows) {
  const Expr& groups = p.sizes.groups;
  Bands s{.count = min(p.sizes.rows, p.sizes.rows / band_rows + groups)};
  const Var band("band");
  const RDom each(0, groups, "each_group");
  s.until(Var("group")) = 0;
  s.until(each) = s.until(each - 1) + (p.ends(each) - p.ends(each - 1) - 1) / band_rows + 1;
  s.group(band) = min(sum(cast<int32_t>(s.until(each) <= band)), groups - 1);
  const Expr own = unsafe_promise_clamped(s.group(band), 0, groups - 1);
  s.first_row(band) = p.ends(own - 1) + (band - s.until(own - 1)) * band_rows;
  s.rows(band) = p.ends(own) - s.first_row(band);
  return s;
}

}  // namespace halmoe::algorithms
