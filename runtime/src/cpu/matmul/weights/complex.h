// A complex matmul is a real one of twice the depth and twice the columns. The left side and the
// result are read as pairs of reals, and packing expands each weight c + di to [[c, d], [-d, c]].
// So the engine counts depth and columns in reals, and these convert.
#pragma once

#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {

inline int64_t depth_of(const Matrix& weights) {
  return weights.rows * reals_in(weights.dtype);
}

inline int64_t width_of(const Matrix& weights) {
  return weights.columns * reals_in(weights.dtype);
}

/// The elements that hold these reals.
constexpr Range elements_of(DType dtype, Range reals) {
  return {reals.begin / reals_in(dtype), reals.end / reals_in(dtype)};
}

inline Matrix real_columns(const Matrix& matrix, Range columns) {
  return matrix.column_block(elements_of(matrix.dtype, columns));
}

inline Matrix real_block(const Matrix& weights, Range depth, Range columns) {
  return weights.block(elements_of(weights.dtype, depth), elements_of(weights.dtype, columns));
}

/// A tile of reals as pairs, if `dtype` is complex.
inline Matrix viewed_as(const Matrix& tile, DType dtype) {
  if (!is_complex(dtype)) return tile;
  return {tile.data, dtype, tile.rows, tile.columns / 2, tile.row_stride / 2};
}

}  // namespace halmoe::internal::cpu
