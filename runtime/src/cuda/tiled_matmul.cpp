#include "runtime/src/cuda/tiled_matmul.h"

#include "kernels/cuda_tiled_gated_matmul.h"
#include "kernels/cuda_tiled_matmul.h"
#include "kernels/cuda_tiled_wgrad.h"

namespace halmoe::internal::cuda {
namespace {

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
  queue.check().require(fits_kernel(stack.stride),
                        "on CUDA, each matrix of a batch must have fewer than 2^31 elements");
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
  return padded(queue, Stack{source}, dtype, source.rows).first;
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

/// Two matrices whose columns alternate, as one.
Matrix interleave(Matrix first) {
  first.columns *= 2;
  first.column_stride /= 2;
  return first;
}

/// Launches a kernel that starts with the inputs of every projection.
void launch_projection(Groups& groups, Tile tile, auto kernel, const Projection& p,
                       auto&&... rest) {
  Queue& queue = groups.queue();
  const Stack stored = as_stored(p.weights);
  const DType type = stored.first.dtype;
  const Stack weights = padded(queue, stored, type, in_vectors(stored.first.rows));
  const Matrix x = padded(queue, p.x, type);
  const Matrix bias = padded_bias(queue, p);
  const Matrix& tiles = groups.tiles(shape_of(tile).rows);
  const Indices order = groups.sorted().order;
  queue.launch(kernel, x.buffer(), buffer_of(order.empty() ? groups.expert_of_row() : order),
               !order.empty(), p.uses, tiles.buffer(), weights.buffer(), bias.buffer(),
               p.bias.has_value(), rest...);
}

}  // namespace

void multiply_by_tiles(Groups& groups, const Projection& projection, const Matrix& out) {
  const Stack& weights = projection.weights;
  const Tile tile = tile_for(groups);
  const auto kernel = kernels::cuda_tiled_matmul(
      tile, weights.first.dtype, static_cast<int>(is_transposed(weights)), out.dtype);
  launch_projection(groups, tile, kernel, projection, out.buffer());
}

std::optional<Matrix> multiply_and_activate(Groups& groups, Projection gate, Projection up,
                                            const LayerSpec& spec) {
  if (spec.expert_width % kTileLanes != 0 || spec.model_width % kTileLanes != 0) return {};
  // Where the depth is contiguous, interleaved halves are just two matrices with wider strides.
  const bool is_interleaved =
      spec.gating == Gating::interleaved && gate.weights.first.row_stride != 1;
  if (is_interleaved) {
    gate.weights.first = interleave(gate.weights.first);
    if (gate.bias) gate.bias = interleave(*gate.bias);
    up = {.x = gate.x, .weights = gate.weights};
  }
  const bool transposed = is_transposed(gate.weights);
  if (transposed != is_transposed(up.weights) || !is_tileable(as_stored(gate.weights)) ||
      !is_tileable(as_stored(up.weights))) {
    return {};
  }
  Queue& queue = groups.queue();
  const DType type = gate.weights.first.dtype;
  const Matrix out = scratch_matrix(queue, type, groups.rows(), spec.expert_width);
  const Tile tile = tile_for(groups);
  const auto kernel = kernels::cuda_tiled_gated_matmul(tile, type, static_cast<int>(transposed),
                                                       static_cast<int>(is_interleaved));
  launch_projection(groups, tile, kernel, gate, as_stored(up.weights).buffer(),
                    padded_bias(queue, up).buffer(), static_cast<int>(spec.activation), spec.alpha,
                    spec.limit, out.buffer());
  return out;
}

void wgrad_by_tiles(Groups& groups, DType type, const Matrix& left, const Matrix& right,
                    const Stack& out) {
  if (!is_wide(out) && is_wide(out.transposed())) {
    return wgrad_by_tiles(groups, type, /*left=*/right, /*right=*/left, out.transposed());
  }
  Queue& queue = groups.queue();
  const Matrix x = padded(queue, left, type);
  const Matrix grad = padded(queue, right, type);
  const DType to = out.first.dtype == type ? type : DType::f32;
  const bool is_in_place = out.first.dtype == to && out.first.rows == x.columns && is_tileable(out);
  const Stack sums =
      is_in_place ? out : scratch_stack(queue, to, out.count, x.columns, grad.columns);
  queue.launch(kernels::cuda_tiled_wgrad(tile_for(groups, /*may_be_small=*/false), type, to),
               x.buffer(), grad.buffer(), groups.sorted().ends.row_buffer(), sums.buffer());
  if (!is_in_place) convert(queue, corner_of(sums, out.first), tensor_of(out));
}

}  // namespace halmoe::internal::cuda
