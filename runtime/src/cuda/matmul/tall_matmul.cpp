#include "runtime/src/cuda/matmul/tall_matmul.h"

#include "kernels/cuda_tall_wgmma_matmul.h"
#include "runtime/src/cuda/activation.h"

namespace halmoe::internal::cuda {
namespace {

/// A warp has this many of the even columns, and as many of the odd ones.
constexpr int64_t kWarpColumns = layouts::cuda::kRecordColumns / 2;

/// `half` has the weights' even columns or their odd ones, as [K, N / 2].
bool is_in_boxes(const Stack& half) {
  return is_tileable(half.transposed()) && half.first.columns % kWarpColumns == 0 &&
         fits_kernel(half.first.column_stride * kWarpColumns);
}

Buffer<5> boxes_of(const Stack& half) {
  const Matrix& first = half.first;
  const int64_t column = first.column_stride / 2;
  return {first.data,
          DType::u32,
          {{first.rows / 2},
           {kWarpColumns / 2, 2 * column},
           {2, column},
           {first.columns / kWarpColumns, kWarpColumns * column},
           {half.count, half.stride / 2}}};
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
    tall.run(kernels::cuda_tall_wgmma_matmul(first.dtype), epilogue..., boxes_of(even),
             boxes_of(odd), words_of(out));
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
  if (projection.uses == 0 || weights.first.columns != out.columns || out.columns % 2 != 0)
    return false;
  const auto [even, odd] = GateAndUp::of(weights.first, Gating::interleaved);
  if (!is_in_boxes(weights.with(even)) || !is_in_boxes(weights.with(odd))) return false;
  launch(groups, projection, weights.with(even), weights.with(odd), projection.bias, nullptr, out);
  return true;
}

bool multiply_tall(Groups& groups, const Projection& gate, const Projection& up,
                   const LayerSpec& spec, const Matrix& out) {
  if (spec.gating == Gating::none || !can_fuse(spec.activation) || !is_in_boxes(gate.weights) ||
      !is_in_boxes(up.weights))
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
