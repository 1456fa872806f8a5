// What the schedules of the whole grouped matmuls share.
#pragma once

#include "generators/algorithms/bands.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline constexpr int kShortRows = 2;

/// Whether groups are so short that memory is the bound, and a full register tile mostly padding.
inline Expr has_short_groups(const algorithms::GroupedSizes& sizes) {
  return (sizes.rows - 1) / sizes.groups < kShortRows;
}

/// For twice the mean rows, so that most groups are one band, and read their weights once.
inline Expr band_tiles(const algorithms::GroupedSizes& sizes, int tile_rows) {
  constexpr int kMostTiles = 32;
  return min(sizes.rows / sizes.groups / tile_rows + 1, kMostTiles / 2) * 2;
}

inline void band_tables(algorithms::Bands& s) {
  for (Func table : {s.until, s.group, s.first_row, s.rows}) table.compute_root();
}

}  // namespace halmoe::schedules::cpu
