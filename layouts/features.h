// What a CPU can do, as a set of bits. Kernels and matmul paths name the bits that they need.
#pragma once

#include <cstdint>

namespace halmoe::layouts {

enum class TargetRow : std::uint8_t {
#define HALMOE_TARGET(name, ...) name,
#include "layouts/targets.def"
#undef HALMOE_TARGET
};

/// A bit for each row of layouts/targets.def, but none for the first.
enum class Features : std::uint32_t {  // NOLINT(performance-enum-size): the list grows.
#define HALMOE_TARGET(name, ...) name = (1U << static_cast<int>(TargetRow::name)) / 2,
#include "layouts/targets.def"
#undef HALMOE_TARGET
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
