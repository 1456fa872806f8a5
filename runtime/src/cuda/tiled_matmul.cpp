#include "runtime/src/cuda/tiled_matmul.h"

#include "kernels/cuda_tiled_gated_matmul.h"
#include "kernels/cuda_tiled_matmul.h"
#include "kernels/cuda_tiled_saving_matmul.h"
#include "kernels/cuda_tiled_wgrad.h"
#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/tall_matmul.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::Gate;
using layouts::cuda::kTileLanes;
using layouts::cuda::TensorUnit;

int64_t in_vectors(int64_t elements) {
  return round_up(elements, kTileLanes);
}

bool is_tileable(const Stack& stack) {
  return is_wide(stack) && stack.first.columns % kTileLanes == 0 && fits_kernel(stack.stride);
}

/// Uninitialised, in the workspace.
Stack scratch_stack(Queue& queue, DType dtype, int64_t count, int64_t rows, int64_t columns) {
  const Stack stack = Stack::of(scratch_tensor(queue, dtype, {count, rows, columns}));
  stack.require_addressable(queue.check());
  return stack;
}

ConstTensor corner_of(const Stack& padded, const Matrix& like) {
  return tensor_of(padded.with(padded.first.block({0, like.rows}, {0, like.columns})));
}

/// `source` itself if it will do, or else a copy with zeros to fill the last vector and `rows`.
Stack padded(Queue& queue, const Stack& source, DType dtype, int64_t rows) {
  const Matrix& first = source.first;
  if (first.dtype == dtype && first.rows == rows && is_tileable(source)) return source;
  const Stack copy = scratch_stack(queue, dtype, source.count, rows, in_vectors(first.columns));
  if (rows != first.rows || first.columns % kTileLanes != 0)
    fill_with_zeros(queue, tensor_of(copy));
  convert(queue, tensor_of(source), corner_of(copy, first));
  return copy;
}

Matrix padded(Queue& queue, const Matrix& source, DType dtype) {
  return padded_rows(queue, source, dtype, kTileLanes);
}

/// Weights [K, N] have either axis contiguous. Kernels call them transposed if that is N.
bool is_transposed(const Stack& weights) {
  return weights.first.column_stride == 1 && weights.first.columns > 1;
}

Stack as_stored(const Stack& weights) {
  return is_transposed(weights) ? weights : weights.transposed();
}

Tile tile_for(const Groups& groups, bool may_be_small = true) {
  constexpr int64_t kMostRowsForSmall = 60;
  if (groups.queue().tensor_unit() == TensorUnit::mma) return Tile::mma;
  const bool is_small = may_be_small && groups.rows() <= kMostRowsForSmall * groups.experts();
  return is_small ? Tile::wgmma_small : Tile::wgmma_large;
}

/// Kernels take even an absent bias.
Matrix padded_bias(Queue& queue, const Projection& p) {
  return p.bias ? padded(queue, *p.bias, DType::f32) : Matrix{p.x.data, DType::f32, 1, 1, 0};
}

/// Launches a kernel that starts with the inputs of every projection.
void launch_projection(Groups& groups, auto kernel, const Projection& p, auto&&... rest) {
  Queue& queue = groups.queue();
  const Stack stored = as_stored(p.weights);
  const DType type = stored.first.dtype;
  const Stack weights = padded(queue, stored, type, in_vectors(stored.first.rows));
  const Matrix x = padded(queue, p.x, type);
  const Matrix bias = padded_bias(queue, p);
  queue.launch(kernel, queue.multiprocessors(), groups.order_buffer(), groups.is_reordered(),
               p.uses, tiles_of(groups).buffer(), x.buffer(), weights.buffer(), bias.buffer(),
               p.bias.has_value(), rest...);
}

}  // namespace

const Matrix& tiles_of(Groups& groups) {
  const layouts::cuda::TileShape& shape = shape_of(tile_for(groups));
  return groups.tiles(shape.rows, shape.team_rows());
}

void multiply_by_tiles(Groups& groups, const Projection& projection, const Matrix& out) {
  const Stack& weights = projection.weights;
  const Tile tile = tile_for(groups);
  if (tile == Tile::wgmma_large && multiply_tall(groups, projection, out)) return;
  const auto kernel = kernels::cuda_tiled_matmul(
      tile, weights.first.dtype, static_cast<int>(is_transposed(weights)), out.dtype);
  launch_projection(groups, kernel, projection, words_of(out));
}

std::optional<Matrix> multiply_and_activate(Groups& groups, Projection gate, Projection up,
                                            const LayerSpec& spec,
                                            const std::optional<Matrix>& saved) {
  if (spec.expert_width % kTileLanes != 0 || spec.model_width % kTileLanes != 0) return {};
  // Where the depth is contiguous, interleaved halves are just two matrices with wider strides.
  const bool is_interleaved =
      spec.gating == Gating::interleaved && gate.weights.first.row_stride != 1;
  if (is_interleaved) {
    gate.weights.first = GateAndUp::interleaved(gate.weights.first);
    if (gate.bias) gate.bias = GateAndUp::interleaved(*gate.bias);
    up = {.x = gate.x, .weights = gate.weights};
  }
  const bool transposed = is_transposed(gate.weights);
  if (transposed != is_transposed(up.weights) || !is_tileable(as_stored(gate.weights)) ||
      !is_tileable(as_stored(up.weights))) {
    return {};
  }
  Queue& queue = groups.queue();
  const DType type = gate.weights.first.dtype;
  const GateAndUp kept = GateAndUp::of(saved.value_or(Matrix{}), spec.gating);
  if (saved &&
      (type != DType::bf16 || saved->dtype != type || !is_wide(kept.gate) || !is_wide(kept.up)))
    return {};
  const Matrix out = scratch_matrix(queue, type, groups.rows(), spec.expert_width);
  const Tile tile = tile_for(groups);
  if (tile == Tile::wgmma_large && !saved && !transposed &&
      multiply_tall(groups, gate, up, spec, out))
    return out;
  Gate form = is_interleaved ? Gate::interleaved : Gate::apart;
  if (spec.gating == Gating::none) form = Gate::none;
  const auto launch = [&](auto kernel_for, auto&&... more_outputs) {
    launch_projection(groups, kernel_for(tile, type, static_cast<int>(transposed), form), gate,
                      as_stored(up.weights).buffer(), padded_bias(queue, up).buffer(),
                      static_cast<int>(spec.activation), spec.alpha, spec.limit, words_of(out),
                      more_outputs...);
  };
  if (saved) {
    launch(kernels::cuda_tiled_saving_matmul, words_of(kept.gate), words_of(kept.up));
  } else {
    launch(kernels::cuda_tiled_gated_matmul);
  }
  return out;
}

void wgrad_by_tiles(Groups& groups, DType type, const GroupedRows& left, const GroupedRows& right,
                    const std::optional<Matrix>& factor, const Stack& out) {
  if (!is_wide(out) && is_wide(out.transposed())) {
    return wgrad_by_tiles(groups, type, /*left=*/right, /*right=*/left, factor, out.transposed());
  }
  Queue& queue = groups.queue();
  const Matrix x = padded(queue, left.rows, type);
  const Matrix grad = padded(queue, right.rows, type);
  const DType to = out.first.dtype == type ? type : DType::f32;
  const bool is_in_place = out.first.dtype == to && out.first.rows == x.columns && is_tileable(out);
  const Stack sums =
      is_in_place ? out : scratch_stack(queue, to, out.count, x.columns, grad.columns);
  queue.launch(kernels::cuda_tiled_wgrad(tile_for(groups, /*may_be_small=*/false), type, to),
               queue.multiprocessors(), groups.order_buffer(), left.uses, right.uses,
               groups.sorted().ends.row_buffer(), x.buffer(), grad.buffer(),
               Buffer(factor ? factor->data : x.data, DType::f32, {{1}}), factor.has_value(),
               words_of(sums));
  if (!is_in_place) convert(queue, corner_of(sums, out.first), tensor_of(out));
}

}  // namespace halmoe::internal::cuda
