// The sizes of the router's tables, whose memory the wrapper lends to the kernels.
#pragma once

#include <cstdint>

namespace halmoe::layouts {

/// Where vectors run across tokens, tables are padded to this many, which is the widest vector.
inline constexpr int kRouteTokenGranule = 16;

/// A tournament's leaves are padded to a multiple of this, which is the widest vector of keys.
inline constexpr int kTournamentGranule = 8;

/// One token's winners and its tree.
constexpr std::int64_t tournament_entries(std::int64_t candidates, std::int64_t ranks) {
  return ranks +
         2 * ((candidates + kTournamentGranule - 1) / kTournamentGranule) * kTournamentGranule;
}

}  // namespace halmoe::layouts
