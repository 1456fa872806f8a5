// How the XLA kernels address their tensors. No Halide here: the wrapper includes it too.
#pragma once

namespace halmoe::schedules {

/// A run's 64-bit offset becomes two of Halide's 32-bit coordinates, parted at this bit.
inline constexpr int kRunOffsetLowBits = 30;

/// Kernels look this far past the end of a list of offsets, to prefetch.
inline constexpr int kRunLookahead = 8;

}  // namespace halmoe::schedules
