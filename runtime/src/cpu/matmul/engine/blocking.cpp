#include "runtime/src/cpu/matmul/engine/blocking.h"

#include "runtime/src/platform/caches.h"

namespace halmoe::internal::cpu {

std::int64_t Blocking::tile_bytes() const {
  // L2 holds a tile and the next one, and as much again of rows and sums. In a small cache a tile
  // takes half, since every tile reads all the rows again.
  static const std::int64_t of_cache = [] {
    const std::int64_t cache = platform::l2_cache_bytes();
    return cache > 0 ? std::max(cache / 4, std::min<std::int64_t>(cache / 2, kTileBudget))
                     : kTileBudget;
  }();
  return std::min(of_cache, most_tile_bytes);
}

}  // namespace halmoe::internal::cpu
