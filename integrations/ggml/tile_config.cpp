#include "integrations/ggml/tile_config.h"

#include <algorithm>

#include "halmoe/context.h"

namespace halmoe::ggml {

#ifdef __x86_64__

KeptTileConfig::KeptTileConfig() {
  static const bool has_amx = std::ranges::count(available_isas(), Isa::amx) > 0;
  if (has_amx) asm volatile("sttilecfg %0" : "=m"(config_));
}

KeptTileConfig::~KeptTileConfig() {
  if (config_.front() != 0) asm volatile("ldtilecfg %0" : : "m"(config_));
}

#else

KeptTileConfig::KeptTileConfig() = default;
KeptTileConfig::~KeptTileConfig() = default;

#endif

}  // namespace halmoe::ggml
