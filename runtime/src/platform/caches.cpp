#include "runtime/src/platform/caches.h"

#include <fstream>

namespace halmoe::internal::platform {

std::int64_t l2_cache_bytes() {
  // sysconf knows it on x86 alone. The caches before this one are L1's two, and sizes read "512K".
  std::int64_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace halmoe::internal::platform
