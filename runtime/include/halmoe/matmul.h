/// @file
/// Matmuls in which each row has its own right-hand matrix.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"
#include "halmoe/weights.h"

namespace halmoe {

/// Which matrices gather_mm() takes from its operands.
struct GatherMmOptions {
  /// The matrices to take from `lhs`, in a tensor of any rank. If unset, `lhs` is used as it is.
  std::optional<ConstTensor> lhs_indices;
  /// The matrices to take from `rhs`, in a tensor of any rank. If unset, `rhs` is used as it is.
  std::optional<ConstTensor> rhs_indices;
  /// The axis that indices select along.
  std::int64_t num_batch_axes = 0;
  /// MLX's convention: an index counts through all of its operand's batch axes, flattened.
  bool flat_indices = false;
};

/// matmul(take(lhs, lhs_indices), take(rhs, rhs_indices)), with NumPy's broadcasting, and without
/// materialising either take. The operands have one float or complex dtype, or `rhs` is half
/// precision under a float32 `lhs`. `out` has the dtype of `lhs`.
void gather_mm(Context& context, const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
               const GatherMmOptions& options = {});
/// The shape of `out` in gather_mm().
Dims gather_mm_shape(const ConstTensor& lhs, const ConstTensor& rhs,
                     const GatherMmOptions& options = {});

/// Multiplies group e of the rows of `x` [R, K] by w[e] of `w` [E, K, N], into `out` [R, N].
/// `offsets` [E] holds the groups' ends, and rows past the last end give zeros. `w` has the dtype
/// of `x`, or is half precision under float32.
void grouped_mm(Context& context, const ConstTensor& x, const Weights& w,
                const ConstTensor& offsets, const Tensor& out);
/// The shape of `out` in grouped_mm().
Dims grouped_mm_shape(const ConstTensor& x, const Weights& w);

}  // namespace halmoe
