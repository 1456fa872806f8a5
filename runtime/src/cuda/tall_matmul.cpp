#include "runtime/src/cuda/tall_matmul.h"

#include "kernels/cuda_tall_wgmma_matmul.h"
#include "runtime/src/cuda/activation.h"

namespace halmoe::internal::cuda {
namespace {

/// `even` has the weights' even columns, as [K, N / 2], and `odd` the others.
bool can_take_turns(const Stack& even, const Stack& odd) {
  const auto strides = [](const Stack& stack) {
    return std::pair(stack.first.column_stride, stack.stride);
  };
  return is_wide(even.transposed()) && is_wide(odd.transposed()) && strides(even) == strides(odd) &&
         fits_kernel(even.stride) && fits_kernel((odd.first.data - even.first.data) / 4);
}

void launch(Groups& groups, const Projection& p, const Stack& even, const Stack& odd,
            const std::optional<Matrix>& bias, const LayerSpec* activation, const Matrix& out) {
  using layouts::cuda::kTallFloatTile;
  Queue& queue = groups.queue();
  const Matrix& first = even.first;
  const Matrix& list = groups.tiles(kTallFloatTile.rows, kTallFloatTile.granule);
  const TallLaunch tall{queue,
                        Tiles::listed(groups, list, kTallFloatTile.rows),
                        groups.experts(),
                        padded_rows(queue, p.x, first.dtype, layouts::cuda::kTileLanes),
                        p.uses,
                        bias,
                        activation,
                        out};
  tall.with_epilogue([&](auto&&... epilogue) {
    tall.run(kernels::cuda_tall_wgmma_matmul(first.dtype), epilogue...,
             Buffer(first.data, DType::u32,
                    {{first.rows / 2},
                     {2, (odd.first.data - first.data) / 4},
                     {first.columns, first.column_stride / 2},
                     {even.count, even.stride / 2}}),
             words_of(out));
  });
}

}  // namespace

Tiles Tiles::listed(Groups& groups, const Matrix& list, int height) {
  using enum layouts::cuda::ListedField;
  const Matrix fields = list.transposed();
  return {layouts::cuda::Tiling::listed,
          list.rows,
          height,
          fields.row(kListedExpert),
          fields.row(kListedSlot),
          fields.row(kListedFirstRow),
          fields.row(kListedRows),
          groups.sorted().order};
}

bool can_fuse(Activation activation) {
  using enum Activation;
  return activation == silu || activation == gelu_tanh || activation == gpt_oss;
}

bool multiply_tall(Groups& groups, const Projection& projection, const Matrix& out) {
  const Stack& weights = projection.weights;
  if (weights.first.columns != out.columns) return false;
  const auto [even, odd] = GateAndUp::of(weights.first, Gating::interleaved);
  if (!can_take_turns(weights.with(even), weights.with(odd))) return false;
  launch(groups, projection, weights.with(even), weights.with(odd), projection.bias, nullptr, out);
  return true;
}

bool multiply_tall(Groups& groups, const Projection& gate, const Projection& up,
                   const LayerSpec& spec, const Matrix& out) {
  if (spec.gating == Gating::none || !can_fuse(spec.activation) ||
      !can_take_turns(gate.weights, up.weights))
    return false;
  std::optional<Matrix> bias = gate.bias;
  if (bias && spec.gating == Gating::interleaved) {
    bias = GateAndUp::interleaved(*bias);
  } else if (bias && up.bias) {
    bias = scratch_matrix(groups.queue(), DType::f32, bias->rows, 2 * bias->columns);
    copy_gate_and_up(groups.queue(), {*gate.bias, *up.bias}, *bias, Gating::interleaved);
  }
  launch(groups, gate, gate.weights, up.weights, bias, &spec, out);
  return true;
}

}  // namespace halmoe::internal::cuda
