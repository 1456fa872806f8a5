// Aligned memory from the system.
#pragma once

#include <cstddef>

namespace halmoe::internal::platform {

/// Null if there is none.
void* allocate(std::size_t bytes, std::size_t alignment);
void deallocate(void* block, std::size_t bytes);

}  // namespace halmoe::internal::platform
