#include "runtime/src/cuda/activation.h"

#include "kernels/cuda_activate_and_part_pairs.h"
#include "kernels/cuda_activate_pairs.h"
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

Matrix activate_pairs(Queue& queue, const LayerSpec& spec, const Matrix& pairs,
                      const std::optional<Matrix>& apart) {
  const GateAndUp halves = GateAndUp::of(apart.value_or(pairs), Gating::concat);
  if (pairs.dtype == DType::f16 || halves.gate.dtype != pairs.dtype || !is_wide(pairs) ||
      !is_wide(halves.gate)) {
    const GateAndUp rows = GateAndUp::of(pairs, Gating::interleaved);
    if (apart) copy_gate_and_up(queue, rows, *apart, Gating::concat);
    return activate(queue, spec, rows);
  }
  const Matrix out = scratch_matrix(queue, pairs.dtype, pairs.rows, spec.expert_width);
  Buffer as_integers(pairs.data, pairs.dtype == DType::f32 ? DType::u64 : DType::u32,
                     {{pairs.columns / 2}, {pairs.rows, pairs.row_stride / 2}});
  const auto launch = [&](auto kernel_for, auto&&... more_outputs) {
    queue.launch(kernel_for(pairs.dtype), as_integers, static_cast<int>(spec.activation),
                 spec.alpha, spec.limit, out.buffer(), more_outputs...);
  };
  if (apart) {
    launch(kernels::cuda_activate_and_part_pairs, halves.gate.buffer(), halves.up.buffer());
  } else {
    launch(kernels::cuda_activate_pairs);
  }
  return out;
}

ActivationGradients activate_backward(Queue& queue, const LayerSpec& spec, const Matrix& projected,
                                      const Matrix& grad, const Matrix& weights,
                                      const Wanted& wanted) {
  // On one row, stores would wait for each other.
  constexpr int64_t kUnwantedStride = 64;
  const auto rows_if = [&](bool is_wanted, int64_t columns) {
    if (is_wanted) return scratch_matrix(queue, projected.dtype, projected.rows, columns);
    Matrix rows = scratch_matrix(queue, projected.dtype,
                                 projected.rows + (columns / kUnwantedStride), kUnwantedStride);
    rows.rows = projected.rows;
    rows.columns = columns;
    return rows;
  };
  const Matrix with_spare = rows_if(wanted.of_projected, projected.columns + wanted.spare_columns);
  const ActivationGradients out{with_spare.column_block({0, projected.columns}),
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
