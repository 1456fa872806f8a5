// The sizes of the processor's caches.
#pragma once

#include <cstdint>

namespace halmoe::internal::platform {

/// The L2 cache of the first core, in bytes, or 0 if the system does not say.
std::int64_t l2_cache_bytes();

}  // namespace halmoe::internal::platform
