// What the tests see of the emulated tiles.
#pragma once

#include <atomic>
#include <cstdint>

namespace halmoe::test {

/// How often the matrix instruction has run.
inline std::atomic<std::int64_t> tile_products = 0;

}  // namespace halmoe::test
