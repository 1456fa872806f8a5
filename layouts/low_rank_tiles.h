// The tiles of an adapter's products, which their schedule and the wrapper must agree on. Reading
// the wide operand bounds each of them, so all cards use `mma.sync`, and many small blocks.
#pragma once

#include "layouts/tensor_tiles.h"

namespace halmoe::layouts::cuda {

/// Wide rows become narrow ones, through many steps.
inline constexpr TileShape kNarrowingTile{TensorUnit::mma, 128, 64, 32, 3, false, 3};
/// Narrow rows join wide ones. Up to rank 64 that is one step.
inline constexpr TileShape kAddingTile{TensorUnit::mma, 64, 256, 16, 2, false, 2};
/// Its rows are the rank.
inline constexpr TileShape kFactorGradientTile{TensorUnit::mma, 64, 128, 16, 2, false, 4};

}  // namespace halmoe::layouts::cuda
