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

/// An epilogue takes this many columns at a time.
inline constexpr int kChunkColumns = 32;

/// A block's share of the result. Each of its warps has every column of some rows.
struct TileShape {
  TensorUnit unit;
  int rows, columns;
  int warp_rows;
  int stages;  ///< The steps that shared memory holds at once.
  /// Whether a block stays on its multiprocessor and walks the list of tiles, behind a producer.
  bool is_persistent;
  int blocks_per_multiprocessor;

  [[nodiscard]] constexpr int threads() const { return 32 * (rows / warp_rows); }
  /// The rows that multiply together. Where all of them are padding, they are skipped.
  [[nodiscard]] constexpr int team_rows() const {
    return unit == TensorUnit::wgmma ? 64 : warp_rows;
  }
  /// Columns are multiplied in multiples of this, which spares a width such as 2880 its padding.
  [[nodiscard]] constexpr int column_granule() const { return is_persistent ? 64 : columns; }
};

/// Positions in kTileShapes.
enum class Tile : std::uint8_t { mma, wgmma_small, wgmma_large };

inline constexpr std::array<TileShape, 3> kTileShapes{{
    // Its 96 KiB of shared memory fit every card from compute capability 8.0 on.
    {TensorUnit::mma, 128, 128, 32, 3, false, 2},
    // For few rows, where reading the weights is the bound.
    {TensorUnit::wgmma, 64, 128, 16, 3, false, 3},
    {TensorUnit::wgmma, 128, 256, 16, 4, true, 1},
}};

constexpr const TileShape& shape_of(Tile tile) {
  return kTileShapes[static_cast<int>(tile)];
}

/// Where a product that activates finds its gate: nowhere, in a matrix of its own, or in every
/// second column.
enum class Gate : std::uint8_t { none, apart, interleaved };

/// The tile of the matmul in float32 arithmetic.
inline constexpr int kFloatTileRows = 64;
inline constexpr int kFloatTileColumns = 128;

/// The kernel that lists tiles keeps a count for each of up to this many experts in shared memory.
inline constexpr int kMostStagedExperts = 8192;

/// The fields of a listed tile. Its slot says where its expert's packed weights are. A tile of no
/// rows is a gap, and gaps come last.
enum ListedField : std::uint8_t {
  kListedExpert,
  kListedSlot,
  kListedFirstRow,
  kListedRows,
  kListedFields
};

}  // namespace halmoe::layouts::cuda
