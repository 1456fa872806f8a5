// The whole grouped matmul as one pipeline: it lists its own tiles from the groups' ends.
#pragma once

#include "generators/algorithms/matmul.h"

namespace halmoe::algorithms {

struct GroupedShape {
  Expr rows, depth, columns, groups;
  int tile_rows, tile_columns;

  /// A band is up to tile_rows rows of one group. Loop bounds cannot depend on data, so there are
  /// as many as any ends could need, and the last may go unused.
  [[nodiscard]] Expr bands() const { return min(rows, rows / tile_rows + groups); }
  [[nodiscard]] Expr strips() const { return (columns - 1) / tile_columns + 1; }
};

struct GroupedMatmul {
  Var column{"column"}, row{"row"};
  Expr is_wide;
  RDom element;  // (column, row, tile)
  Matmul product;
  Func bands_until{"bands_until"}, group_of_band{"group_of_band"}, first_row{"first_row"};
  Func source_row{"source_row"}, widened_x{"widened_x"}, out{"result"};
};

/// x(depth, row) times w(column, depth, group). `ends(group)` is in order and within the rows, and
/// is 0 at -1. Tiles run down a strip of columns first, so that its weights stay in cache.
inline GroupedMatmul grouped_matmul(DType type, const Func& x, const Func& w, const Func& ends,
                                    const GroupedShape& shape, const Type& out_type) {
  GroupedMatmul s;
  const Var group("group");
  const Var band("band");
  const Var depth("depth");
  const Var tile("tile");
  const RDom each(0, shape.groups, "each_group");
  s.bands_until(group) = 0;
  s.bands_until(each) =
      s.bands_until(each - 1) + (ends(each) - ends(each - 1) - 1) / shape.tile_rows + 1;
  s.group_of_band(band) = min(sum(cast<int32_t>(s.bands_until(each) <= band)), shape.groups - 1);
  const auto group_of = [&](const Expr& of_band) {
    return unsafe_promise_clamped(s.group_of_band(of_band), 0, shape.groups - 1);
  };
  s.first_row(band) =
      ends(group_of(band) - 1) + (band - s.bands_until(group_of(band) - 1)) * shape.tile_rows;

  const auto band_of = [&](const Expr& of_tile) {
    return unsafe_promise_clamped(of_tile % shape.bands(), 0, shape.bands() - 1);
  };
  // The last strip shifts inwards, and a matrix narrower than a strip repeats its last column.
  s.is_wide = shape.columns >= shape.tile_columns;
  const auto column_of = [&](const Expr& within, const Expr& of_tile) {
    const Expr first =
        min(of_tile / shape.bands() * shape.tile_columns, shape.columns - shape.tile_columns);
    return unsafe_promise_clamped(select(s.is_wide, first + within, min(within, shape.columns - 1)),
                                  0, shape.columns - 1);
  };
  const auto in_rows = [&](const Expr& row) {
    return unsafe_promise_clamped(row, 0, shape.rows - 1);
  };

  Func rows("rows");
  Func weights("weights");
  Func zero("zero");
  s.widened_x(depth, s.row) = widen(type, x(depth, s.row));
  s.source_row(s.row, tile) = clamp(s.first_row(band_of(tile)) + s.row, 0, shape.rows - 1);
  rows(depth, s.row, tile) = s.widened_x(depth, in_rows(s.source_row(s.row, tile)));
  weights(s.column, depth, tile) =
      widen(type, w(column_of(s.column, tile), depth, group_of(band_of(tile))));
  zero(s.column, s.row, tile) = 0.0f;
  s.product = matmul(rows, weights, zero, shape.depth);

  s.element = RDom(0, shape.tile_columns, 0, shape.tile_rows, 0, shape.bands() * shape.strips());
  const Expr row = s.first_row(band_of(s.element.z)) + s.element.y;
  s.element.where(row < ends(group_of(band_of(s.element.z))));
  s.out(s.column, s.row) = cast(out_type, 0);
  s.out(column_of(s.element.x, s.element.z), in_rows(row)) =
      reinterpret(out_type, narrow(type, s.product.out(s.element.x, s.element.y, s.element.z)));
  return s;
}

}  // namespace halmoe::algorithms
