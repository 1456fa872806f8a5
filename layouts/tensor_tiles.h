// The tiles of the matmuls on tensor cores, which their schedule and the wrapper must agree on.
#pragma once

#include <array>
#include <cstdint>

namespace halmoe::layouts::cuda {

/// The instruction that multiplies: `mma.sync` from compute capability 8.0, or Hopper's `wgmma`.
enum class TensorUnit : std::uint8_t { none, mma, wgmma };

/// The 16-bit elements in one 16-byte copy. Every width and stride is a multiple of it.
inline constexpr int kTileLanes = 8;

/// The depth of one step. That makes 128 bytes, the width that tensor cores read without conflicts.
inline constexpr int kStepDepth = 64;

/// A block's share of the result. Each of its warps has every column of some rows.
struct TileShape {
  TensorUnit unit;
  int rows, columns;
  int warp_rows;
  int stages;  ///< The steps that shared memory holds at once.
  /// 1 lets a step's `wgmma` run on while the next starts, at the cost of one stage of prefetch.
  int steps_in_flight;
  int blocks_per_multiprocessor;

  [[nodiscard]] constexpr int threads() const { return 32 * (rows / warp_rows); }
  /// The rows that multiply together. Where all of them are padding, they are skipped.
  [[nodiscard]] constexpr int team_rows() const {
    return unit == TensorUnit::wgmma ? 64 : warp_rows;
  }
};

/// Positions in kTileShapes.
enum class Tile : std::uint8_t { mma, wgmma_small, wgmma_large };

inline constexpr std::array<TileShape, 3> kTileShapes{{
    // Its 96 KiB of shared memory fit every card from compute capability 8.0 on.
    {TensorUnit::mma, 128, 128, 32, 3, 0, 2},
    // For few rows, where reading the weights is the bound.
    {TensorUnit::wgmma, 64, 128, 16, 3, 0, 3},
    {TensorUnit::wgmma, 128, 256, 16, 4, 1, 1},
}};

constexpr const TileShape& shape_of(Tile tile) {
  return kTileShapes[static_cast<int>(tile)];
}

/// The fields of an entry in a list of tiles. A tile of no rows is a gap in the list.
enum TileField : std::uint8_t { kTileGroup, kTileFirstRow, kTileRows, kTileFields };

}  // namespace halmoe::layouts::cuda
