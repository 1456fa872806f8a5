// The sizes that CUDA schedules and the wrapper must agree on.
#pragma once

namespace halmoe::layouts::cuda {

/// The most that a thread moves in one instruction. Wide kernels take rows whose address, stride
/// and length are multiples of it.
inline constexpr int kVectorBytes = 16;

/// Matmul kernels write whole multiples of this many columns.
inline constexpr int kColumnGranule = 64;

/// The counting sort deals entries to this many threads.
inline constexpr int kSortLanes = 1024;

/// A pass of the merge sort merges a multiple of this many runs.
inline constexpr int kMergeGranule = 16;

/// Stands for the dtype of an optional input that was not given.
inline constexpr int kAbsent = -1;

}  // namespace halmoe::layouts::cuda
