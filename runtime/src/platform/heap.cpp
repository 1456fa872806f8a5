#include "runtime/src/platform/heap.h"

#include <sys/mman.h>

#include <cstdlib>

namespace halmoe::internal::platform {

void* allocate(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool is_large = bytes >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, is_large ? kHugePage : alignment, bytes) != 0) return nullptr;
  // Huge pages spare a stream of weights most of its address translations.
  if (is_large) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

void deallocate(void* block, std::size_t /*bytes*/) {
  std::free(block);
}

}  // namespace halmoe::internal::platform
