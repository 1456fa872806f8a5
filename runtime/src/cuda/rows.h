// The steps that move whole rows, which routing, the layer and the backward passes share. Each does
// nothing if its output is empty.
#pragma once

#include <bit>

#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

inline Indices identity_map(Queue& queue, int64_t count) {
  return locate(queue, {.shape = {count}, .steps = {1}});
}

/// In float32. Its rows are all the same memory.
inline Matrix filled(Queue& queue, float value, int64_t rows, int64_t columns) {
  const Indices bits = locate(queue, {.shape = {columns}, .first = std::bit_cast<int32_t>(value)});
  Matrix all = Matrix::dense(bits.data(), DType::f32, rows, columns);
  all.row_stride = 0;
  return all;
}

struct MovedRows {
  Matrix rows;
  Indices map;  ///< From the output's side. A bad entry counts as -1.
  int64_t top_k = 1;
  std::optional<Matrix> weights;  ///< One row, by assignment.
};

/// `map` gives each output row's assignment, and `rows` are tokens.
void gather_rows(const Queue& queue, const MovedRows& from, const Matrix& out);

/// `map` gives each assignment's row, and the output's rows are tokens.
void scatter_rows(const Queue& queue, const MovedRows& from, const Matrix& out);

/// For each assignment, its row of `from` times its token's row of `grad`. `out` is one float32
/// row.
void dot_rows(Queue& queue, const MovedRows& from, const Matrix& grad, const Matrix& out);

/// Rows in assignment order, of float32 or of the output's dtype. Those with no expert are zero.
struct RoutedRows {
  Matrix rows;
  Indices ids;
  int64_t experts = 0;
  int64_t top_k = 1;
  std::optional<Matrix> weights;
  std::optional<Matrix> addend;

  /// Runs `kernel_for(from, to, wide)`, which may take `extra` inputs.
  void launch(const Queue& queue, const auto& kernel_for, const Matrix& out,
              auto&&... extra) const {
    if (out.empty()) return;
    const bool wide = rows.dtype != DType::f32 && is_wide(rows) && is_wide(out);
    FlatWeights factors = flat_weights(weights, out.data);
    AnyFloats added = any_floats(addend, out.data);
    queue.launch(kernel_for(rows.dtype, out.dtype, static_cast<int>(wide)), rows.buffer(),
                 buffer_of(ids), experts, factors.halves, factors.dtype, added.halves, added.dtype,
                 top_k, extra..., out.buffer());
  }
};

/// Each token's weighted sum, plus the addend.
void combine(const Queue& queue, const RoutedRows& routed, const Matrix& out);

}  // namespace halmoe::internal::cuda
