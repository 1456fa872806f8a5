// The matmuls of many rows in float32 arithmetic, for any card, dtype and strides. Nothing here may
// be empty.
#pragma once

#include "runtime/src/cuda/matmul/tiled_matmul.h"

namespace halmoe::internal::cuda {

/// Whether they are faster than vectors, which read an expert again for each of its rows.
inline bool suits_float_tiles(int64_t rows, int64_t experts) {
  return experts > 0 && rows > std::max<int64_t>(8 * experts, 48);
}

/// Lists the tiles, unless that is done.
const Matrix& float_tiles_of(Groups& groups);

/// `out` is float32, in dense rows.
void multiply_by_float_tiles(Groups& groups, const Projection& projection, const Matrix& out);

void wgrad_by_float_tiles(Groups& groups, const GroupedRows& left, const GroupedRows& right,
                          const Stack& out);

}  // namespace halmoe::internal::cuda
