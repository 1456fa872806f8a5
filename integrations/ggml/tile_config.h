// ggml configures AMX's tiles once for each thread, and halmoe's kernels release them as they
// return. Without this, ggml's next tile instruction on that thread would be illegal.
#pragma once

#include <array>
#include <cstdint>

namespace halmoe::ggml {

/// Gives the thread its tile configuration back at the end of a scope.
class KeptTileConfig {
 public:
  KeptTileConfig();
  KeptTileConfig(const KeptTileConfig&) = delete;
  KeptTileConfig& operator=(const KeptTileConfig&) = delete;
  ~KeptTileConfig();

 private:
  /// The first byte is the palette, which is 0 if the tiles are not configured.
  alignas(64) std::array<std::uint8_t, 64> config_{};
};

}  // namespace halmoe::ggml
