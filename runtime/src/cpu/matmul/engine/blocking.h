// The outer loops of the grouped matmul: the core split, row blocks, depth blocks and column
// tiles. The wrapper runs them, because groups differ in height and weights may lie anywhere in a
// 64-bit address space; schedules/cpu/ has the register tiles within.
//
//   task: one row block x one column slice, claimed by whichever core is free
//     depth block: its rows are staged in the path's type
//       strip of columns: after the last depth block, its sums are stored while they are in cache
//         weight tile: stays in L2, packed first if it needs that; the next is fetched meanwhile
//           register tiles: down the rows, and across the weight tile
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {

using namespace layouts;

/// Where the depth is contiguous, this many passes over a weight tile in place beat packing it.
inline constexpr std::int64_t kInPlacePasses = 4;

/// The bytes of a staged row whose weight tile has to stay in cache.
inline constexpr std::int64_t kCachedTileRowBytes = 2 * kDepthBlockBytes;

/// Few rows leave room for long ones, so that weights in place are read from end to end. More rows
/// make several passes over a tile.
constexpr std::int64_t in_place_row_bytes(std::int64_t rows) {
  return rows <= kInPlaceRows ? 64 * 1024 : kCachedTileRowBytes;
}

/// Where weights lie with their columns contiguous, a narrow slice would read memory in short runs.
inline constexpr std::int64_t kWideTasksPerThread = 2;

/// How a matmul path cuts its work. The defaults suit multiply-adds in vector registers.
struct Blocking {
  /// Tall enough that packing a weight tile costs a few percent of multiplying by it.
  std::int64_t row_block = 256;
  /// Kernels read staged rows, and depths, in multiples of these.
  int row_granule = 1;
  int depth_granule = kDepthGranule;
  /// Staged rows take `in_place_row_bytes`, in place of kDepthBlockBytes.
  bool has_long_rows = false;
  /// The sums of one task. They pass through the cache once for each depth block, which costs less
  /// than staging the rows again for a narrower slice.
  std::int64_t sum_bytes = 4 * kTileBudget;
  /// The sums that are finished and stored together.
  std::int64_t strip_bytes = sum_bytes;
  /// How many rows of notes the path keeps for each kStagedRowBytes of staged rows.
  int note_rows = 0;
  /// A weight tile takes no more than this, however large the cache is.
  std::int64_t most_tile_bytes = 4 * kTileBudget;
  /// Enough that the last task to finish keeps the other cores waiting for a few percent at most.
  std::int64_t tasks_per_thread = 16;
  /// Each task stages its rows again. From this many rows in a group, that is felt, and only
  /// the last tasks are so small.
  std::int64_t large_task_rows = std::numeric_limits<std::int64_t>::max();
  /// Multiply-adds that take longer than handing them to another core does.
  std::int64_t smallest_task = 1'000'000;
  /// Fetching a group's weights takes as long as multiplying this many rows by them.
  std::int64_t fetch_rows = 4;

  /// What a weight tile takes of this machine's L2 cache.
  [[nodiscard]] std::int64_t tile_bytes() const;
};

/// The depth of a tile that is packed from weights whose columns are contiguous. A shallow, wide
/// tile leaves memory in long runs; under many rows, reloading the sums less often matters more.
constexpr std::int64_t packed_tile_depth(std::int64_t rows) {
  return rows < 128 ? 128 : 512;
}

/// The columns of a weight tile of this depth. It has a granule of them even if that is too large.
inline std::int64_t tile_columns(std::int64_t depth, int element_bytes,
                                 const Blocking& blocking = {}) {
  const std::int64_t granule_bytes =
      std::max<std::int64_t>(depth, 1) * element_bytes * kColumnGranule;
  return std::max<std::int64_t>(blocking.tile_bytes() / granule_bytes, 1) * kColumnGranule;
}
static_assert(kColumnGranule * kDepthBlockBytes <= kTileBudget);

}  // namespace halmoe::internal::cpu
