#include <charconv>

#include "runtime/src/core/checker.h"
#include "runtime/src/core/machine.h"
#include "runtime/src/platform/affinity.h"
#include "runtime/src/platform/cpu_quota.h"
#include "runtime/src/platform/environment.h"

namespace halmoe::internal {

int default_num_threads() {
  const std::string_view text = platform::environment_variable("HALMOE_NUM_THREADS");
  if (text.empty()) {
    const int allowed = std::clamp(platform::Affinity::of_this_thread().count(), 1, kMaxThreads);
    return static_cast<int>(platform::cpus_by_quota(allowed));
  }
  int threads = 0;
  const auto* end = std::from_chars(text.begin(), text.end(), threads).ptr;
  Checker("Context").require(end == text.end() && threads >= 1 && threads <= kMaxThreads,
                             "HALMOE_NUM_THREADS is '", text,
                             "', but must be a whole number from 1 to ", kMaxThreads);
  return threads;
}

}  // namespace halmoe::internal
