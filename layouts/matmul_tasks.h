// The outer loops of the grouped matmul: the core split, row blocks, depth blocks and column
// tiles. The wrapper runs them, because groups differ in height and weights may lie anywhere in a
// 64-bit address space; matmul.h has the register tiles within.
//
//   task: one row block x one column slice, claimed by whichever core is free
//     depth block: its rows are staged, widened
//       weight tile: stays in L2, packed first if it needs that; the next is fetched meanwhile
//         register tiles: down the rows, and across the weight tile
#pragma once

#include <algorithm>
#include <cstdint>

#include "layouts/tile_budget.h"

namespace halmoe::layouts {

/// Tall enough that packing a weight tile costs a few percent of multiplying by it.
inline constexpr std::int64_t kRowBlock = 256;

/// The sums of one task. They pass through the cache once for each depth block, which costs less
/// than staging the rows again for a narrower slice.
inline constexpr std::int64_t kSumBytes = 4 * kTileBudget;

/// Where the depth is contiguous, this many passes over a weight tile in place beat packing it.
inline constexpr std::int64_t kInPlacePasses = 4;

/// Few rows leave room for long ones, so that weights in place are read from end to end. For
/// several passes, a weight tile has to stay in cache.
constexpr std::int64_t in_place_row_bytes(std::int64_t rows) {
  return rows <= kInPlaceRows ? 64 * 1024 : 2 * kDepthBlockBytes;
}

/// Enough that the last task to finish keeps the other cores waiting for a few percent at most.
inline constexpr std::int64_t kTasksPerThread = 16;

/// Where weights lie with their columns contiguous, a narrow slice would read memory in short runs.
inline constexpr std::int64_t kWideTasksPerThread = 2;

/// Multiply-adds that take longer than handing them to another core does.
inline constexpr std::int64_t kSmallestTask = 1'000'000;

/// Fetching a group's weights takes as long as multiplying this many rows by them.
inline constexpr std::int64_t kFetchRows = 4;

/// The depth of a tile that is packed from weights whose columns are contiguous. A shallow, wide
/// tile leaves memory in long runs; under many rows, reloading the sums less often matters more.
constexpr std::int64_t packed_tile_depth(std::int64_t rows) {
  return rows < kRowBlock / 2 ? 128 : 512;
}

/// A quantised weight counts for this much of a weight tile; q8_0 takes a little over one byte.
inline constexpr int kBlockValueBytes = 2;

/// The columns of a weight tile of this depth.
constexpr std::int64_t tile_columns(std::int64_t depth, int element_bytes) {
  const std::int64_t granule_bytes =
      std::max<std::int64_t>(depth, 1) * element_bytes * kColumnGranule;
  return std::max<std::int64_t>(kTileBudget / granule_bytes, 1) * kColumnGranule;
}
static_assert(kColumnGranule * kDepthBlockBytes <= kTileBudget);

}  // namespace halmoe::layouts
