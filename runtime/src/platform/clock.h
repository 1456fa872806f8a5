// A clock that is cheap to read.
#pragma once

#include <cstdint>
#include <ctime>

namespace halmoe::internal::platform {

/// It ticks every few milliseconds, and takes a few nanoseconds to read.
inline std::int64_t coarse_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace halmoe::internal::platform
