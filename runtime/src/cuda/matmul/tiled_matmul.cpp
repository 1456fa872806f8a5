#include "runtime/src/cuda/matmul/tiled_matmul.h"

#include <cmath>

#include "kernels/cuda_tiled_activation_backward.h"
#include "kernels/cuda_tiled_gated_matmul.h"
#include "kernels/cuda_tiled_matmul.h"
#include "kernels/cuda_tiled_saving_matmul.h"
#include "kernels/cuda_tiled_wgrad.h"

#include "runtime/src/cuda/matmul/tall_matmul.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::Gate;
using layouts::cuda::kTileLanes;
using layouts::cuda::TensorUnit;

int64_t in_vectors(int64_t elements) {
  return round_up(elements, kTileLanes);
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

/// A tall tile has little padding. A wide one reads less shared memory for each product, which wins
/// for long groups, unless it has to wait for a bias before each tile.
bool suits_tall_tiles(const Groups& groups, const Projection& p) {
  constexpr int64_t kMostRowsForTall = 640;
  return tile_for(groups) == Tile::wgmma_large &&
         (p.bias || groups.rows() <= kMostRowsForTall * groups.experts());
}

/// Kernels take even an absent bias.
Matrix padded_bias(Queue& queue, const Projection& p) {
  return p.bias ? padded(queue, *p.bias, DType::f32) : Matrix{p.x.data, DType::f32, 1, 1, 0};
}

/// As (word, vector, row): every `step`th vector of some bfloat16 rows, from the `first` on.
Buffer<3> vectors_of(const Matrix& rows, int64_t first = 0, int64_t step = 1) {
  constexpr int64_t kWords = kTileLanes / 2;
  return {rows.data + first * kWords * 4,
          DType::u32,
          {{kWords},
           {rows.columns / kTileLanes / step, kWords * step},
           {rows.rows, rows.row_stride / 2}}};
}

/// The gate's pre-activations or the up's, or if they are interleaved, the even or the odd vectors.
Buffer<3> saved_part(const Matrix& saved, Gating gating, int part) {
  if (gating == Gating::interleaved) return vectors_of(saved, part, 2);
  const auto [gate, up] = GateAndUp::of(saved, gating);
  return vectors_of(part == 0 ? gate : up);
}

/// An operand of the weights' gradient, in the form that its generator explains.
Buffer<3> wgrad_operand(const Matrix& rows, bool is_in_boxes) {
  return {rows.data,
          rows.dtype,
          {{rows.columns},
           {rows.rows, rows.row_stride},
           {is_in_boxes ? rows.rows : 1, rows.row_stride}}};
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

bool is_tileable(const Stack& stack) {
  return is_wide(stack) && stack.first.columns % kTileLanes == 0 && fits_kernel(stack.stride) &&
         stack.stride >= 0 && stack.first.row_stride >= 0;
}

const Matrix& tiles_of(Groups& groups) {
  const layouts::cuda::TileShape& shape = shape_of(tile_for(groups));
  return groups.tiles(shape.rows, shape.team_rows());
}

void multiply_by_tiles(Groups& groups, const Projection& projection, const Matrix& out) {
  const Stack& weights = projection.weights;
  const Tile tile = tile_for(groups);
  if (suits_tall_tiles(groups, projection) && multiply_tall(groups, projection, out)) return;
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
  if (saved && (type != DType::bf16 || saved->dtype != type || !is_wide(*saved))) return {};
  const Matrix out = scratch_matrix(queue, type, groups.rows(), spec.expert_width);
  const Tile tile = tile_for(groups);
  if (suits_tall_tiles(groups, gate) && !saved && !transposed &&
      multiply_tall(groups, gate, up, spec, out))
    return out;
  Gate form = is_interleaved ? Gate::interleaved : Gate::apart;
  if (spec.gating == Gating::none) form = Gate::none;
  const auto launch = [&](auto kernel_for, auto&&... outputs) {
    launch_projection(groups, kernel_for(tile, type, static_cast<int>(transposed), form), gate,
                      as_stored(up.weights).buffer(), padded_bias(queue, up).buffer(),
                      static_cast<int>(spec.activation), spec.alpha, spec.limit,
                      spec.gating == Gating::interleaved, outputs...);
  };
  if (saved) {
    launch(kernels::cuda_tiled_saving_matmul, vectors_of(out), saved_part(*saved, spec.gating, 0),
           saved_part(*saved, spec.gating, 1));
  } else {
    launch(kernels::cuda_tiled_gated_matmul, words_of(out));
  }
  return out;
}

std::optional<FusedGradients> multiply_and_activate_backward(
    Groups& groups, const Projection& of_hidden, const LayerSpec& spec, const Matrix& projected,
    const Matrix& weights, const Wanted& wanted) {
  const int64_t width = spec.expert_width;
  // With `mma.sync` a thread has too few registers left, and two kernels are as fast.
  if (tile_for(groups) == Tile::mma || spec.gating == Gating::none || !can_fuse(spec.activation) ||
      projected.dtype != DType::bf16 || width == 0 || width % kTileLanes != 0 ||
      !is_wide(projected))
    return {};
  Queue& queue = groups.queue();
  const bool is_interleaved = spec.gating == Gating::interleaved;
  // The kernel's four parts lie side by side, each from the start of a line of the cache.
  constexpr int64_t kLineLanes = 64;
  const int64_t sums = divide_up(width, layouts::cuda::kChunkColumns);
  int64_t columns = 0;
  const auto take = [&](bool is_wanted, int64_t count) {
    return is_wanted ? std::exchange(columns, columns + round_up(count, kLineLanes)) : -kTileLanes;
  };
  const int64_t gate_start = take(wanted.of_projected, 2 * width);
  const int64_t up_start =
      wanted.of_projected ? gate_start + (is_interleaved ? kTileLanes : width) : gate_start;
  const int64_t hidden_start = take(wanted.weighted_hidden, width);
  const int64_t sums_start = take(wanted.hidden, 2 * sums);
  const Matrix all = scratch_matrix(queue, DType::bf16, groups.rows(), columns);
  FlatWeights factors = flat_weights(weights, projected.data);
  launch_projection(
      groups,
      kernels::cuda_tiled_activation_backward(tile_for(groups), DType::bf16,
                                              static_cast<int>(is_transposed(of_hidden.weights))),
      of_hidden, saved_part(projected, spec.gating, 0), saved_part(projected, spec.gating, 1),
      is_interleaved, factors.halves, factors.dtype, static_cast<int>(spec.activation), spec.alpha,
      spec.limit, spec.activation == Activation::silu && std::isinf(spec.limit),
      gate_start / kTileLanes, up_start / kTileLanes, hidden_start / kTileLanes,
      sums_start / kTileLanes, words_of(all));
  FusedGradients out;
  if (wanted.of_projected)
    out.of_projected = all.column_block({gate_start, gate_start + 2 * width});
  if (wanted.weighted_hidden)
    out.weighted_hidden = all.column_block({hidden_start, hidden_start + width});
  if (wanted.hidden) {
    out.of_weights = {all.column_block({sums_start, columns}).data, DType::f32, all.rows, sums,
                      columns / 2};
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
  const Tile tile = tile_for(groups, /*may_be_small=*/false);
  const bool x_in_boxes = tile == Tile::wgmma_large && left.uses == 0 && x.row_stride > 0;
  const bool grad_in_boxes = tile == Tile::wgmma_large && right.uses == 0 && grad.row_stride > 0;
  queue.launch(kernels::cuda_tiled_wgrad(tile, type, to, static_cast<int>(x_in_boxes),
                                         static_cast<int>(grad_in_boxes)),
               queue.multiprocessors(), groups.order_buffer(), left.uses, right.uses,
               groups.sorted().ends.row_buffer(), wgrad_operand(x, x_in_boxes),
               wgrad_operand(grad, grad_in_boxes),
               Buffer(factor ? factor->data : x.data, DType::f32, {{1}}), factor.has_value(),
               words_of(sums));
  if (!is_in_place) convert(queue, corner_of(sums, out.first), tensor_of(out));
}

}  // namespace halmoe::internal::cuda
