// The whole grouped matmul, for weights whose columns are contiguous: vectors run along columns.
#pragma once

#include "generators/algorithms/bands.h"
#include "generators/algorithms/matmul.h"

namespace halmoe::algorithms {

/// The columns are cut into strips of equal width.
struct GroupedShape : GroupedSizes {
  Expr band_rows;
  /// A band is multiplied in tiles of this many rows, as far as its group goes.
  Expr tile_rows;
  int strip_columns;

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
  Bands bands;
  Var depth{"depth"};
  Func rows{"rows"};      ///< (depth, row, band), widened
  Func strips{"strips"};  ///< (column within, depth, strip, band), the widened weights
  Matmul product;         ///< Its tiles are the bands.
  RDom kept;              ///< (row, band), for the rows that are not padding
  Func out;
  int update = 0;  ///< The one of `out` that writes the sums.
};

/// It computes and writes nothing unless `is_chosen`.
inline GroupedMatmul grouped_matmul(const GroupedProduct& p, const GroupedShape& shape,
                                    const Expr& is_chosen) {
  GroupedMatmul s{.shape = shape, .bands = cut_into_bands(p, shape.band_rows), .out = p.out};
  const Bands& bands = s.bands;
  const Var band("band");
  const Var& depth = s.depth;
  const Var column("column");
  const Var row("row");
  const Var strip("strip");
  const Expr group = unsafe_promise_clamped(bands.group(band), 0, shape.groups - 1);
  const auto is_in_used_tile = [&](const Expr& of_row, const Expr& of_band) {
    return of_row / shape.tile_rows * shape.tile_rows < bands.rows(of_band);
  };
  // Nothing is read for the tiles and the bands that go unused.
  s.rows(depth, row, band) =
      select(is_in_used_tile(row, band),
             p.x(depth, clamp(bands.first_row(band) + row, 0, shape.rows - 1)), undef<float>());
  s.strips(column, depth, strip, band) =
      select(is_in_used_tile(0, band),
             widen(p.type, p.w(shape.real_column(strip, column), depth, group)), undef<float>());
  Func weights("weights");
  weights(column, depth, band) =
      s.strips(column % shape.strip_columns, depth, column / shape.strip_columns, band);
  s.product = matmul(s.rows, weights, lambda(column, row, band, 0.0f), shape.depth,
                     [&](const Expr& /*depth*/, const Expr& of_row, const Expr& of_band) {
                       return is_in_used_tile(of_row, of_band);
                     });

  s.kept = RDom({{0, shape.band_rows}, {0, bands.count}}, "kept");
  s.kept.where(is_chosen);
  s.kept.where(s.kept.x < bands.rows(s.kept.y));
  s.update = s.out.num_update_definitions();
  p.write(bands.first_row(s.kept.y) + s.kept.x,
          s.product.out(shape.strip_column(s.out.args().front()), s.kept.x, s.kept.y));
  return s;
}

}  // namespace halmoe::algorithms
