// The grids of the codebook formats as a device holds them: a word for each entry, with a nibble
// for each rank, which is how the instruction that permutes bytes takes its picks.
#pragma once

#include <span>

#include "layouts/grids.h"
#include "layouts/records.h"

namespace halmoe::layouts::cuda {

template <const auto& kGrid, int kRankBits>
inline constexpr auto kInNibbles = [] {
  std::array<std::uint32_t, kGrid.size()> words{};
  for (std::size_t entry = 0; entry < words.size(); ++entry) {
    for (std::uint32_t ranks = kGrid[entry], shift = 0; ranks != 0; ranks >>= kRankBits, shift += 4)
      words[entry] |= (ranks & ((1U << kRankBits) - 1)) << shift;
  }
  return words;
}();

/// Empty but for a codebook format.
constexpr std::span<const std::uint32_t> grid_of(Packing packing) {
  using enum Packing;
  if (packing == iq3_s) return kInNibbles<kIq3sGrid, 3>;
  if (packing == iq3_xxs) return kInNibbles<kIq3xxsGrid, 3>;
  if (packing == iq2_s) return kInNibbles<kIq2sGrid, 2>;
  if (packing == iq2_xs) return kInNibbles<kIq2xsGrid, 2>;
  if (packing == iq2_xxs) return kInNibbles<kIq2xxsGrid, 2>;
  if (packing == iq1_m || packing == iq1_s) return kInNibbles<kIq1Grid, 2>;
  return {};
}

}  // namespace halmoe::layouts::cuda
