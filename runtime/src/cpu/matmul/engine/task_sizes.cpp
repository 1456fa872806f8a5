// Alone in its file, so that bench/experiments can link a version that sweeps the sizes.

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

Blocking task_sizes(const MatmulPath& path) {
  return path.blocking;
}

}  // namespace halmoe::internal::cpu
