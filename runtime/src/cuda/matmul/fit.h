// Fits rows into float16, where they could overflow or vanish between two products.
#pragma once

#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

/// In the workspace. A value is its element times its row's factor, which is a power of two.
struct Fitted {
  Matrix rows;
  Matrix factors;  ///< One row.
};

/// `rows` may not be empty.
Fitted fit_each_row(Queue& queue, const Matrix& rows);
/// The same with one factor for all the rows, so that a product can sum over them.
Fitted fit_all_rows(Queue& queue, const Matrix& rows);

}  // namespace halmoe::internal::cuda
