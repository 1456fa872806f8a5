// The tiles of the matmuls on packed records, which their schedule and the wrapper must agree on.
#pragma once

#include <algorithm>

#include "layouts/records.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::layouts::cuda {

/// The weights are on the instruction's tall side, so a tile can have few rows of activations.
enum class RecordTile : std::uint8_t { mma_few, mma_many, wgmma_any };

struct RecordTileShape {
  TensorUnit unit;
  int warps;    ///< That multiply. Each has a slab of columns.
  int rows;     ///< At most.
  int granule;  ///< Rows are multiplied in multiples of this.
  int most_stages;
  int shared_bytes;  ///< What the stages may take, if that leaves two.
  int blocks_per_multiprocessor;
  int depth = kRecordDepth;  ///< Of a step.

  [[nodiscard]] constexpr int threads() const { return 32 * warps; }
  [[nodiscard]] constexpr int columns() const { return warps * kRecordColumns; }
  /// Whether a block stays on its multiprocessor and walks the list of tiles.
  [[nodiscard]] constexpr bool is_persistent() const { return unit == TensorUnit::wgmma; }

  /// `wgmma` takes depths as they lie, so for a codebook format they must be reordered beforehand.
  [[nodiscard]] constexpr bool takes_reordered_rows(const RecordLayout& layout) const {
    return layout.codes.has_grid() && unit == TensorUnit::wgmma;
  }

  /// A stage has a step's activations, its records, and then the grid of a codebook format.
  [[nodiscard]] constexpr int activation_words() const { return rows * depth / 2; }
  [[nodiscard]] constexpr int slab_words(const RecordLayout& layout) const {
    return layout.words() * depth / kRecordDepth;
  }
  /// A look-up in shared memory takes two instructions fewer, which repays a copy in each step.
  [[nodiscard]] static constexpr int grid_words(const RecordLayout& layout) {
    return layout.codes.has_grid() ? 1 << layout.grid.index_bits : 0;
  }
  [[nodiscard]] constexpr int first_grid_word(const RecordLayout& layout) const {
    return activation_words() + warps * slab_words(layout);
  }
  [[nodiscard]] constexpr int stage_words(const RecordLayout& layout) const {
    return first_grid_word(layout) + grid_words(layout);
  }
  [[nodiscard]] constexpr int stages(const RecordLayout& layout) const {
    return std::clamp(shared_bytes / (4 * stage_words(layout)), 2, most_stages);
  }
};

inline constexpr std::array<RecordTileShape, 3> kRecordTileShapes{{
    {TensorUnit::mma, 4, 16, 8, 4, 72 << 10, 4},
    {TensorUnit::mma, 4, 64, 8, 2, 99 << 10, 3},
    // An even share of a batch is often 128 or 256 rows, and half of the experts get a few more.
    {TensorUnit::wgmma, 8, 144, 16, 4, 223 << 10, 1},
}};

/// For 16-bit floats where their owner holds them.
inline constexpr RecordTileShape kTallFloatTile{TensorUnit::wgmma, 8, 144, 16, 4, 223 << 10, 1, 64};

/// Most cards have no more shared memory for a block.
static_assert(std::ranges::all_of(kRecordTileShapes, [](const RecordTileShape& shape) {
  return shape.unit != TensorUnit::mma ||
         std::all_of(kRecordLayouts.begin(), kRecordLayouts.end() - 1,
                     [&](const RecordLayout& layout) {
                       return 4 * shape.stage_words(layout) * shape.stages(layout) <= 99 << 10;
                     });
}));

constexpr const RecordTileShape& shape_of(RecordTile tile) {
  return kRecordTileShapes.at(static_cast<std::size_t>(tile));
}

/// A whole record of floats would leave room for only two stages, so a step takes half of one.
constexpr RecordTileShape shape_of(RecordTile tile, const RecordLayout& layout) {
  RecordTileShape shape = shape_of(tile);
  if (!layout.encoding) shape.depth /= 2;
  return shape;
}

/// The tile of the matmul on records in float32 arithmetic.
inline constexpr int kExactTileRows = 8;
inline constexpr int kExactTileColumns = 64;

/// What a kernel writes. The gated forms take adjacent columns as a gate and an up, and activate.
enum class RecordOutput : std::uint8_t { gated_halves, gated_floats, halves, floats };

/// How a kernel finds its tiles.
enum class Tiling : std::uint8_t {
  listed,  ///< In tables, of rows that are sorted by expert.
  by_row,  ///< Each row is a tile, which needs no sort.
  even,    ///< There is one expert, whose rows are cut into equal tiles.
};

}  // namespace halmoe::layouts::cuda
