// Multiplies by the transpose of quantised or packed weights, as a backward pass does. No kernel
// reads those layouts that way round, so one tile at a time is widened to float32 and packed again.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

/// The memory that `multiply_by_transpose` needs for such weights.
int64_t transposing_bytes(const WeightType& weights);

/// Multiplies by the block `depth` x `columns` of the transpose of `weights`. `path` is that of
/// float32 weights, and `columns` starts at a granule.
void multiply_by_transpose(const Executor& serial, const MatmulPath& path, const Piece& piece,
                           const WeightView& weights, Range depth, Range columns,
                           std::byte* memory);

}  // namespace halmoe::internal::cpu
