// AMX's tiles on pair panels.
// It takes the depth in one order whatever the tile's shape, which keeps a token's bits independent
// of its batch.
#pragma once

#include "generators/algorithms/matmul.h"
#include "layouts/pair_panels.h"
#include "schedules/cpu/prefetch.h"
#include "schedules/cpu/units/amx/tiles.h"

namespace halmoe::schedules::cpu {

/// The sums of `rows` rows by one panel are whole tiles. Those rows meet every panel before the
/// next rows do, so they come from far away only once.
inline void in_amx_tiles(algorithms::Matmul& s, const AmxTiles& tiles, int rows,
                         bool takes_half_panel = false) {
  const Var panel("panel");
  const Var whole("whole");
  const RVar step("step");
  const auto in_tiles = [&](Stage stage) {
    return stage
        .tile(s.column, s.row, tiles.column, tiles.row, kAmxTileSide, kAmxTileSide,
              TailStrategy::RoundUp)
        .unroll(s.column)
        .unroll(s.row);
  };
  const auto in_panels = [&](Stage stage, int width) {
    stage.split(s.column, panel, s.column, width, TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, whole, panel, s.tile);
    in_tiles(stage);
  };
  if (takes_half_panel)
    in_panels(s.out.specialize(s.out.output_buffer().dim(0).extent() == kAmxTileSide),
              kAmxTileSide);
  in_panels(s.out, kPairPanelWidth);
  s.sum.compute_at(s.out, whole).store_in(MemoryType::Stack);
  in_tiles(s.sum);
  in_tiles(s.sum.update())
      .split(s.depth, step, tiles.depth, kAmxTileDepth)
      .reorder(tiles.depth, tiles.column, tiles.row, s.column, s.row, step)
      .never_partition_all();
  tiles.hold(s.sum);
}

/// A tile register is not renamed, so its load cannot start early and hide a trip to L2. The
/// panels' next step is fetched into L1. Doing that for the other factor too costs more than it
/// gains.
inline constexpr int kPanelStepBytes = kAmxTileDepth * kPairPanelWidth * 2;

inline void matmul_amx(algorithms::Matmul& s, const AmxTiles& tiles, const Prefetcher& prefetch,
                       const ImageParam& weights, const Upcoming& upcoming, int rows) {
  in_amx_tiles(s, tiles, rows);
  prefetch.tiles_ahead(weights, kPanelStepBytes);
  prefetch.meanwhile(upcoming, /*has_long_steps=*/true);
  tiles.fetch_destination();
}

/// Here the product's rows are weights in place, and its columns are the packed tokens.
inline void matmul_amx_swapped(algorithms::Matmul& s, const AmxTiles& tiles,
                               const Prefetcher& prefetch, const ImageParam& weights,
                               const ImageParam& tokens, const Upcoming& upcoming) {
  constexpr int kStreamSteps = 8;
  // A few tokens fill only half of a panel.
  in_amx_tiles(s, tiles, kAmxTileSide, /*takes_half_panel=*/true);
  prefetch.tiles_ahead(tokens, kPanelStepBytes);
  prefetch.tile_rows_ahead(weights, kStreamSteps,
                           s.out.output_buffer().dim(0).extent() <= kMostStreamingRows);
  prefetch.meanwhile(upcoming, /*has_long_steps=*/true);
}

}  // namespace halmoe::schedules::cpu
