// Blocks from a Context's allocator.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "halmoe/context.h"
#include "runtime/src/core/checker.h"

namespace halmoe::internal {

inline constexpr int64_t kCacheLine = 64;

Allocator default_allocator();

/// Uninitialised, and aligned to a cache line. It may outlive the Context.
class Memory {
 public:
  Memory() = default;
  Memory(const Checker& check, const std::shared_ptr<const Allocator>& allocator, int64_t bytes);

  [[nodiscard]] std::byte* data() const { return block_.get(); }
  [[nodiscard]] int64_t bytes() const { return block_ ? block_.get_deleter().bytes : 0; }

 private:
  struct Deleter {
    std::shared_ptr<const Allocator> allocator;
    int64_t bytes;
    void operator()(std::byte* block) const { allocator->deallocate(block, bytes); }
  };
  std::unique_ptr<std::byte, Deleter> block_;
};

/// Returns `make()`, and turns its std::bad_alloc into an Error.
auto or_memory_error(const Checker& check, const auto& make) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    check.fail(ErrorKind::memory, "out of memory");
  }
}

}  // namespace halmoe::internal
