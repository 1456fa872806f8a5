#include "integrations/ggml/contexts.h"

#include <algorithm>

#include "integrations/ggml/tile_config.h"

namespace halmoe::ggml {
namespace {

/// ggml's threads are OpenMP's, so a parallel region here runs on them. It always asks for all of
/// them, because libgomp ends the threads that a smaller team leaves out.
ParallelFor on_openmp(int threads) {
  return [threads](int count, const std::function<void(int)>& task) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int index = 0; index < count; ++index) {
      const KeptTileConfig tiles;
      task(index);
    }
  };
}

}  // namespace

Contexts::Contexts(int threads)
    : best_({.num_threads = threads, .parallel_for = on_openmp(threads)}) {
  if (best_.isa() == Isa::amx && std::ranges::count(available_isas(), Isa::avx512_vnni) > 0) {
    capped_.emplace(ContextOptions{
        .num_threads = threads, .parallel_for = on_openmp(threads), .max_isa = Isa::avx512_vnni});
  }
}

}  // namespace halmoe::ggml
