// What the kernels that search for scales and their wrapper must agree on.
#pragma once

namespace halmoe::layouts {

/// They take whole multiples of this many values, so that their groups fill a vector.
inline constexpr int kSearchStepValues = 512;

}  // namespace halmoe::layouts
