#include "runtime/src/core/memory.h"

#include "runtime/src/platform/heap.h"

namespace halmoe::internal {

Allocator default_allocator() {
  return {.allocate = platform::allocate, .deallocate = platform::deallocate};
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
