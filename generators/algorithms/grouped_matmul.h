// The grouped matmul, the gather-matmul and the weights' gradient, each as one whole pipeline.
#pragma once

#include "generators/algorithms/matmul.h"

namespace halmoe::algorithms {

/// A group's rows are cut into bands of equal height, and the columns into strips of equal width,
/// which makes the iteration space rectangular.
struct GroupedShape {
  Expr rows, depth, columns, groups;
  Expr band_rows;
  /// A band is multiplied in tiles of this many rows, as far as its group goes.
  Expr tile_rows;
  int strip_columns;

  /// Loop bounds cannot depend on data, so there are as many as any ends could need, and the last
  /// may go unused.
  [[nodiscard]] Expr bands() const { return min(rows, rows / band_rows + groups); }
  [[nodiscard]] Expr strips() const { return (columns - 1) / strip_columns + 1; }
  [[nodiscard]] Expr is_wide() const { return columns >= strip_columns; }

  /// The last strip shifts inwards, and a matrix narrower than a strip repeats its last column.
  [[nodiscard]] Expr real_column(const Expr& strip, const Expr& within) const {
    const Expr first = min(strip * strip_columns, columns - strip_columns);
    return unsafe_promise_clamped(select(is_wide(), first + within, min(within, columns - 1)), 0,
                                  columns - 1);
  }

  /// The inverse: where in the strips a column of the matrix is.
  [[nodiscard]] Expr strip_column(const Expr& column) const {
    const Expr shift = select(is_wide(), strips() * strip_columns - columns, 0);
    return column + (column / strip_columns + 1) / strips() * shift;
  }
};

struct GroupedMatmul {
  GroupedShape shape;
  Var depth{"depth"};
  Func bands_until{"bands_until"};  ///< (group)
  Func group_of_band{"group_of_band"}, first_row{"first_row"}, rows_of_band{"rows_of_band"};
  Func rows{"rows"};      ///< (depth, row, band), widened
  Func strips{"strips"};  ///< (column within, depth, strip, band), the widened weights
  Matmul product;         ///< Its tiles are the bands.
  RDom kept;              ///< (row, band), for the rows that are not padding
  Func out{"result"};
};

/// The output's coordinates for a row, after the column.
using Placement = std::function<std::vector<Expr>(const Expr& row)>;

/// x(depth, row) times w(column, depth, group). `ends(group)` is in order and within the rows, and
/// is 0 at -1.
inline GroupedMatmul grouped_matmul(DType type, const Func& x, const Func& w, const Func& ends,
                                    const GroupedShape& shape, const Type& out_type,
                                    const Placement& place) {
  GroupedMatmul s{.shape = shape};
  const Var group("group");
  const Var band("band");
  const Var& depth = s.depth;
  const Var column("column");
  const Var row("row");
  const RDom each(0, shape.groups, "each_group");
  s.bands_until(group) = 0;
  s.bands_until(each) =
      s.bands_until(each - 1) + (ends(each) - ends(each - 1) - 1) / shape.band_rows + 1;
  s.group_of_band(band) = min(sum(cast<int32_t>(s.bands_until(each) <= band)), shape.groups - 1);
  const Expr own = unsafe_promise_clamped(s.group_of_band(band), 0, shape.groups - 1);
  s.first_row(band) = ends(own - 1) + (band - s.bands_until(own - 1)) * shape.band_rows;
  s.rows_of_band(band) = ends(own) - s.first_row(band);

  Func weights("weights");
  const Var strip("strip");
  const auto is_in_used_tile = [&](const Expr& of_row, const Expr& of_band) {
    return of_row / shape.tile_rows * shape.tile_rows < s.rows_of_band(of_band);
  };
  // Nothing is read for the tiles and the bands that go unused.
  s.rows(depth, row, band) = select(
      is_in_used_tile(row, band),
      widen(type, x(depth, clamp(s.first_row(band) + row, 0, shape.rows - 1))), undef<float>());
  s.strips(column, depth, strip, band) =
      select(is_in_used_tile(0, band), widen(type, w(shape.real_column(strip, column), depth, own)),
             undef<float>());
  weights(column, depth, band) =
      s.strips(column % shape.strip_columns, depth, column / shape.strip_columns, band);
  s.product = matmul(s.rows, weights, lambda(column, row, band, 0.0f), shape.depth,
                     [&](const Expr& /*depth*/, const Expr& of_row, const Expr& of_band) {
                       return is_in_used_tile(of_row, of_band);
                     });

  s.kept = RDom({{0, shape.band_rows}, {0, shape.bands()}}, "kept");
  s.kept.where(s.kept.x < s.rows_of_band(s.kept.y));
  std::vector<Expr> at =
      place(unsafe_promise_clamped(s.first_row(s.kept.y) + s.kept.x, 0, shape.rows - 1));
  std::vector<Var> axes(at.size());
  at.insert(at.begin(), column);
  axes.insert(axes.begin(), column);
  s.out(axes) = cast(out_type, 0);
  s.out(at) = reinterpret(
      out_type, narrow(type, s.product.out(shape.strip_column(column), s.kept.x, s.kept.y)));
  return s;
}

/// A stable counting sort of `count` keys below `groups`.
struct SortedKeys {
  Func counts{"counts"}, ends{"sorted_ends"}, table{"sort_table"};
  Func order{"order"};  ///< (position): the key's own position
};

inline SortedKeys sort_keys(const Func& keys, const Expr& count, const Expr& groups) {
  SortedKeys s;
  const Var i("i");
  const auto key = [&](const Expr& at) { return unsafe_promise_clamped(keys(at), 0, groups - 1); };
  const RDom entry(0, count, "entry");
  s.counts(i) = 0;
  s.counts(key(entry)) += 1;
  const RDom group(0, groups, "group");
  s.ends(i) = 0;
  s.ends(group) = s.ends(group - 1) + s.counts(group);
  // A stage writes one table, so this one holds each group's next position, and then the order.
  // Step 0 places an entry, and step 1 moves its group on.
  const RDom turn({{0, 2}, {0, count}}, "turn");
  s.table(i) = s.ends(clamp(i - 1, -1, groups - 1));
  const Expr next = s.table(key(turn.y));
  s.table(select(turn.x == 0, groups + unsafe_promise_clamped(next, 0, count - 1), key(turn.y))) =
      select(turn.x == 0, turn.y, next + 1);
  s.order(i) = unsafe_promise_clamped(s.table(groups + i), 0, count - 1);
  return s;
}

struct GroupedWgrad {
  Func x{"widened_x"};  ///< (column of x, row)
  Matmul product;  ///< Its rows are the columns of x, its depth the rows, and its tiles the groups.
  Func out{"result"};
};

/// out(n, k, group) is the sum of x(k, row) * grad(n, row) over the group's rows. `ends` are the
/// checked `offsets`. Halide shortens a loop by the latter alone, since they are an input.
inline GroupedWgrad grouped_wgrad(DType type, const Func& x, const Func& grad, const Func& offsets,
                                  const Func& ends, const Expr& rows, const Type& out_type) {
  GroupedWgrad s;
  const Var k("k");
  const Var n("n");
  const Var row("row");
  const Var group("group");
  s.x(k, row) = widen(type, x(k, row));
  s.product =
      matmul(lambda(row, k, group, s.x(k, row)), lambda(n, row, group, widen(type, grad(n, row))),
             lambda(n, k, group, 0.0f), rows, [&](const Expr& r, const Expr&, const Expr& g) {
               return r >= select(g == 0, 0, offsets(max(g - 1, 0))) && r < offsets(g);
             });
  const std::vector<Var> at = s.product.out.args();
  const Expr sum = select(ends(at[2]) > ends(at[2] - 1), s.product.out(at), 0.0f);
  s.out(at) = reinterpret(out_type, narrow(type, sum));
  return s;
}

}  // namespace halmoe::algorithms
