#include "runtime/src/core/memory.h"

#include <sys/mman.h>

#include <cstdlib>

namespace halmoe::internal {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

void* allocate(std::size_t bytes, std::size_t alignment) {
  const bool is_large = bytes >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, is_large ? kHugePage : alignment, bytes) != 0) return nullptr;
  // Huge pages spare a stream of weights most of its address translations.
  if (is_large) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace

Allocator default_allocator() {
  return {.allocate = allocate, .deallocate = [](void* block, std::size_t) { std::free(block); }};
}

Memory::Memory(const Checker& check, const std::shared_ptr<const Allocator>& allocator,
               int64_t bytes) {
  if (bytes == 0) return;
  constexpr int64_t kBeyondAnyMachine = int64_t{1} << 48;
  void* block = or_memory_error(check, [&] {
    return bytes < kBeyondAnyMachine ? allocator->allocate(bytes, kCacheLine) : nullptr;
  });
  if (block == nullptr) check.fail(ErrorKind::memory, "could not allocate ", bytes, " bytes");
  block_ = {static_cast<std::byte*>(block), Deleter{.allocator = allocator, .bytes = bytes}};
}

}  // namespace halmoe::internal
