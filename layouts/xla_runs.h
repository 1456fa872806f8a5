// How the XLA kernels address their tensors.
#pragma once

namespace halmoe::layouts {

/// A run's 64-bit offset becomes two of Halide's 32-bit coordinates, parted at this bit.
inline constexpr int kRunOffsetLowBits = 30;

/// The kernel that adds scalars takes whole multiples of this many.
inline constexpr int kScalarGranule = 16;

}  // namespace halmoe::layouts
