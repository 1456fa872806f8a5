// The whole grouped matmul, for weights whose depth is contiguous, as in a checkpoint. Each result
// is a dot product with a partial sum in every lane, so the weights are read where they lie.
#pragma once

#include <array>

#include "generators/algorithms/bands.h"

namespace halmoe::algorithms {

/// The depth is cut into steps of `lanes`, and those into blocks. A band is cut into tiles.
struct DotShape : GroupedSizes {
  int lanes;
  Expr block_steps;
  int tile_rows;
  /// A group's last tile is multiplied at this height, if that holds its rows.
  int short_rows;
  Expr band_tiles;

  [[nodiscard]] Expr steps() const { return depth / lanes; }
  [[nodiscard]] Expr blocks() const { return (steps() + block_steps - 1) / block_steps; }
};

/// The tiles of one height.
struct DotTiles {
  int height = 0;
  Func rows{"staged_rows"};  ///< (lane, row, step, block, tile, band)
  Func lanes{"lane_sums"};   ///< (lane, column, row, block, tile, band)
  RDom step;
  RDom folded;     ///< (lane, row, block): the terms that they add to the sums
  int update = 0;  ///< The one of the sums that does so.
};

struct GroupedDots {
  DotShape shape;
  Bands bands;
  Var lane{"lane"}, column{"column"}, row{"row"}, step{"step"}, block{"block"}, tile{"tile"},
      band{"band"};
  Func sum{"dot_sum"};  ///< (column, row, tile, band)
  RDom rest;            ///< The depths after the last whole step, which are its first update.
  std::array<DotTiles, 2> heights;
  RDom kept;  ///< (row, tile, band), for the rows that are not padding
  Func out;
  int update = 0;  ///< The one of `out` that writes the sums.
};

/// It computes and writes nothing unless `is_chosen`.
inline GroupedDots grouped_dots(const GroupedProduct& p, const DotShape& shape,
                                const Expr& is_chosen) {
  GroupedDots s{
      .shape = shape, .bands = cut_into_bands(p, shape.band_tiles * shape.tile_rows), .out = p.out};
  const Bands& bands = s.bands;
  const Expr rows_left = bands.rows(s.band) - s.tile * shape.tile_rows;
  // Padding repeats the last row or column.
  const auto x = [&](const Expr& depth) {
    const Expr row = bands.first_row(s.band) + s.tile * shape.tile_rows + min(s.row, rows_left - 1);
    return p.x(depth, unsafe_promise_clamped(row, 0, shape.rows - 1));
  };
  const auto w = [&](const Expr& depth) {
    const Expr group = unsafe_promise_clamped(bands.group(s.band), 0, shape.groups - 1);
    return widen(p.type, p.w(min(s.column, shape.columns - 1), depth, group));
  };
  const auto depth_of = [&](const Expr& step) {
    return unsafe_promise_clamped(step, 0, shape.steps() - 1) * shape.lanes + s.lane;
  };

  s.sum(s.column, s.row, s.tile, s.band) = 0.0f;
  s.rest = RDom(shape.steps() * shape.lanes, shape.depth % shape.lanes, "rest");
  s.rest.where(s.row < rows_left);
  s.sum(s.column, s.row, s.tile, s.band) += w(s.rest) * x(s.rest);

  int lower = 0;
  for (DotTiles& t : s.heights) {
    const bool is_short = lower == 0;
    t.height = is_short ? shape.short_rows : shape.tile_rows;
    const Expr first_step = s.block * shape.block_steps;
    t.rows(s.lane, s.row, s.step, s.block, s.tile, s.band) =
        x(depth_of(min(first_step + s.step, shape.steps() - 1)));
    t.step = RDom(0, shape.block_steps, "depth_step");
    t.step.where(t.step < shape.steps() - first_step);
    const std::vector<Var> at{s.lane, s.column, s.row, s.block, s.tile, s.band};
    t.lanes(at) = 0.0f;
    t.lanes(at) +=
        w(depth_of(first_step + t.step)) * t.rows(s.lane, s.row, t.step, s.block, s.tile, s.band);

    // The condition is the same all over a tile, so Halide skips the stages of the others.
    t.folded = RDom({{0, shape.lanes}, {0, t.height}, {0, shape.blocks()}}, "folded");
    t.folded.where(is_short ? rows_left > 0 && rows_left <= t.height : rows_left > lower);
    t.update = s.sum.num_update_definitions();
    s.sum(s.column, t.folded.y, s.tile, s.band) +=
        t.lanes(t.folded.x, s.column, t.folded.y, t.folded.z, s.tile, s.band);
    lower = t.height;
  }

  s.kept = RDom({{0, shape.tile_rows}, {0, shape.band_tiles}, {0, bands.count}}, "written");
  const Expr row = s.kept.y * shape.tile_rows + s.kept.x;
  s.kept.where(is_chosen);
  s.kept.where(row < bands.rows(s.kept.z));
  s.update = s.out.num_update_definitions();
  p.write(bands.first_row(s.kept.z) + row,
          s.sum(s.out.args().front(), s.kept.x, s.kept.y, s.kept.z));
  return s;
}

}  // namespace halmoe::algorithms
