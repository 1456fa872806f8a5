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

void copy_gate_and_up(const Queue& queue, const GateAndUp& rows, const Matrix& projected,
                      Gating gating) {
  const auto [gate, up] = GateAndUp::of(projected, gating);
  convert(queue, tensor_of(rows.gate), tensor_of(gate));
  if (gating != Gating::none) convert(queue, tensor_of(rows.up), tensor_of(up));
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

ActivationGradients activate_backward(Queue& queue, const LayerSpec& spec, const Matrix& projected,
                                      const Matrix& grad, const Matrix& weights,
                                      const Wanted& wanted) {
  const auto rows_if = [&](bool is_wanted, int64_t columns) {
    Matrix rows = scratch_matrix(queue, projected.dtype, is_wanted ? projected.rows : 1, columns);
    rows.rows = projected.rows;
    rows.row_stride = is_wanted ? columns : 0;
    return rows;
  };
  const ActivationGradients out{rows_if(wanted.of_projected, projected.columns),
                                rows_if(wanted.hidden, spec.expert_width),
                                rows_if(wanted.weighted_hidden, spec.expert_width)};
  if (projected.empty()) return out;
  const auto rows = GateAndUp::of(projected, spec.gating);
  const bool is_gated = spec.gating != Gating::none;
  GateAndUp gradients = GateAndUp::of(out.of_projected, spec.gating);
  if (!is_gated) gradients.up = rows_if(false, spec.expert_width);
  const bool wide = suits_vectors(rows) && is_wide(grad) && suits_vectors(gradients);
  FlatWeights factors = flat_weights(weights, projected.data);
  queue.launch(kernels::cuda_activate_rows_backward(projected.dtype, static_cast<int>(wide)),
               rows.gate.buffer(), rows.up.buffer(), is_gated, static_cast<int>(spec.activation),
               spec.alpha, spec.limit, grad.buffer(), factors.halves, factors.dtype,
               gradients.gate.buffer(), gradients.up.buffer(), out.weighted_hidden.buffer(),
               out.hidden.buffer());
  return out;
}

}  // namespace halmoe::internal::cuda
