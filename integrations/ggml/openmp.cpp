#include "integrations/ggml/openmp.h"

#include "integrations/ggml/tile_config.h"

namespace halmoe::ggml {

ParallelFor on_openmp(int threads) {
  return [threads](int count, const std::function<void(int)>& task) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int index = 0; index < count; ++index) {
      const KeptTileConfig tiles;
      task(index);
    }
  };
}

}  // namespace halmoe::ggml
