// What a CPU can do, as a set of bits. Kernels and matmul paths name the bits that they need.
#pragma once

#include <cstdint>

namespace halmoe::layouts {

/// Named as the targets of cmake/InstructionSets.cmake are.
enum class Features : std::uint8_t {
  baseline = 0,
  avx2 = 1 << 0,
  avx512 = 1 << 1,
  neon = 1 << 2,
  avx512_bf16 = 1 << 3,  ///< vdpbf16ps
  amx = 1 << 4,          ///< Tiles that multiply bfloat16
  avx512_vnni = 1 << 5,  ///< vpdpbusd
  neon_dot = 1 << 6,     ///< sdot
};

constexpr Features operator|(Features a, Features b) {
  return static_cast<Features>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr Features operator&(Features a, Features b) {
  return static_cast<Features>(static_cast<unsigned>(a) & static_cast<unsigned>(b));
}

constexpr bool has(Features present, Features needed) {
  return (present & needed) == needed;
}

/// The bits that decide the vector registers, and with them the layout of most packed weights.
inline constexpr Features kVectorFeatures = Features::avx2 | Features::avx512 | Features::neon;

}  // namespace halmoe::layouts
