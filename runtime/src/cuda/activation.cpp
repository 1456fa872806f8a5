#include "runtime/src/cuda/activation.h"

#include "kernels/cuda_activate_rows.h"
#include "kernels/cuda_activate_rows_backward.h"

namespace halmoe::internal::cuda {
namespace {

/// Only the rows between tensor-core products are many enough to gain from a wide kernel.
bool suits_vectors(const GateAndUp& rows) {
  return rows.gate.dtype != DType::f32 && is_wide(rows.gate) && is_wide(rows.up);
}

}  // namespace

GateAndUp GateAndUp::of(const Matrix& projected, Gating gating) {
  if (gating == Gating::none) return {projected, projected};
  const int64_t width = projected.columns / 2;
  const int64_t first_up = gating == Gating::concat ? width : 1;
  GateAndUp rows{projected.column_block({0, width}),
                 projected.column_block({first_up, first_up + width})};
  if (gating == Gating::interleaved) rows.gate.column_stride = rows.up.column_stride *= 2;
  return rows;
}

Matrix activate(Queue& queue, const LayerSpec& spec, const GateAndUp& rows) {
  const Matrix out = scratch_matrix(queue, rows.gate.dtype, rows.gate.rows, spec.expert_width);
  if (out.empty()) return out;
  const bool wide = suits_vectors(rows);
  queue.launch(kernels::cuda_activate_rows(out.dtype, static_cast<int>(wide)), rows.gate.buffer(),
               rows.up.buffer(), spec.gating != Gating::none, static_cast<int>(spec.activation),
               spec.alpha, spec.limit, out.buffer());
  return out;
}

Matrix activate_backward(Queue& queue, const LayerSpec& spec, const Matrix& projected,
                         const Matrix& grad, const Matrix& weights) {
  const Matrix out = scratch_matrix(queue, projected.dtype, projected.rows, projected.columns);
  if (out.empty()) return out;
  const auto rows = GateAndUp::of(projected, spec.gating);
  const auto [of_gate, of_up] = GateAndUp::of(out, spec.gating);
  const bool is_gated = spec.gating != Gating::none;
  const bool wide = suits_vectors(rows) && is_wide(grad);
  const Stack parts{of_gate, is_gated ? 2 : 1, (of_up.data - of_gate.data) / size_of(out.dtype)};
  FlatWeights factors = flat_weights(weights, out.data);
  queue.launch(kernels::cuda_activate_rows_backward(out.dtype, static_cast<int>(wide)),
               rows.gate.buffer(), rows.up.buffer(), is_gated, static_cast<int>(spec.activation),
               spec.alpha, spec.limit, grad.buffer(), factors.halves, factors.dtype,
               parts.buffer());
  return out;
}

}  // namespace halmoe::internal::cuda
