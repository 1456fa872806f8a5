// The sizes that schedules and the wrapper must agree on.
#pragma once

#include <cstdint>

#include "halmoe/dtype.h"
#include "layouts/features.h"

namespace halmoe::layouts {

/// Bytes that one task keeps close: half of the smallest L2 cache in current server cores. Moving
/// that much also takes long enough to be worth waking another core.
inline constexpr int kTileBudget = 256 * 1024;

/// A row wider than this is cut into column tiles. Its float32 sums then fill half an L1 cache.
inline constexpr int kColumnTileCap = 4096;

/// Matmul kernels compute whole multiples of this many columns.
inline constexpr int kColumnGranule = 64;

/// Matmul kernels that read weights in place take whole multiples of this depth.
inline constexpr int kDepthGranule = 16;

/// Reading this many distant runs of memory side by side keeps a core's fetches in flight.
inline constexpr int kStreams = 8;

/// The bytes of one row that a depth block holds, so that a register tile's rows fit L1 together.
inline constexpr int kDepthBlockBytes = 4096;

/// Staged rows are a constant apart, so that one pointer reaches them all. The extra cache line
/// keeps them out of each other's cache sets.
inline constexpr int kStagedRowBytes = kDepthBlockBytes + 64;

/// The floats in a row of notes, which a path may keep beside its staged rows: half as many bytes,
/// and an odd number of cache lines.
inline constexpr int kRowNotes = kDepthBlockBytes / 8 + 16;

/// The rows of one pass over weights in place.
inline constexpr int kInPlaceRows = 4;

/// Where those weights' columns are contiguous, the rows share one column tile's worth of sums.
inline constexpr int kInPlaceSumRowBytes = kColumnTileCap * 4 / kInPlaceRows;

/// The side of the square that a transpose holds in registers.
inline constexpr int kTransposeTile = 8;

/// A core's vector registers, and the matmul tile that fills them.
struct Registers {
  int bytes;
  int count;
  /// The panels across a tile of full height. With 32 wide registers, one panel would make a tile
  /// so tall that its rows overflow L1.
  int tile_panels = 1;
  /// Whether a step of a tile takes long enough to hide the instructions of a prefetch.
  bool prefetches = false;
  /// If not, whether a matmul of few rows still gains from one, since it waits for memory anyway.
  bool prefetches_under_few_rows = false;

  [[nodiscard]] constexpr int lanes(DType weights) const {
    return bytes / (weights == DType::f64 ? 8 : 4);
  }

  /// Two vectors: each broadcast of an activation then feeds two multiply-adds.
  [[nodiscard]] constexpr int panel_width(DType weights) const { return 2 * lanes(weights); }

  [[nodiscard]] constexpr int tile_width(DType weights) const {
    return tile_panels * panel_width(weights);
  }

  /// Three quarters of the registers hold sums; the rest hold weights and broadcasts.
  [[nodiscard]] constexpr int sums() const { return count * 3 / 4; }

  [[nodiscard]] constexpr int tile_rows() const { return sums() / (2 * tile_panels); }
};

inline constexpr Registers kBaselineRegisters{.bytes = 16, .count = 16};
inline constexpr Registers kAvx2Registers{
    .bytes = 32, .count = 16, .prefetches_under_few_rows = true};
inline constexpr Registers kAvx512Registers{
    .bytes = 64, .count = 32, .tile_panels = 2, .prefetches = true};
inline constexpr Registers kNeonRegisters{.bytes = 16, .count = 32};

constexpr Registers registers_of(Features features) {
  if (has(features, Features::neon)) return kNeonRegisters;
  if (has(features, Features::avx512)) return kAvx512Registers;
  return has(features, Features::avx2) ? kAvx2Registers : kBaselineRegisters;
}

}  // namespace halmoe::layouts
