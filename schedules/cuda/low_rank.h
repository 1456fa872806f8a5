// An adapter's products have the schedule of the tiled matmuls. One of them also reads an addend.
#pragma once

#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::schedules::cuda {

/// Both are (word, down, chunk, thread, work). Named registers take no vector from global memory,
/// so it passes through the first.
struct LoadedAddend {
  Func loaded{"loaded_addend"}, kept{"addend_kept"};
};

/// A tile has too few steps to hide a load, so a thread asks for all its words at once.
inline void load_addend(const algorithms::TiledMatmul& s, const algorithms::TileEpilogue& end,
                        LoadedAddend& old, bool selects_instructions) {
  old.kept.bound(s.down, 0, s.shape.warp_rows / 8)
      .bound(end.chunk, 0, s.shape.columns / kChunkColumns);
  InThreads{s.thread, s.shape.threads(), selects_instructions}(old.kept, end.out, end.stored[5]);
  old.loaded.compute_at(old.kept, s.thread).store_in(MemoryType::Stack);
  old.loaded.vectorize(end.word).unroll(s.down).unroll(end.chunk);
}

}  // namespace halmoe::schedules::cuda
