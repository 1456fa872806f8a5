#include "runtime/src/cuda/adapter.h"

#include "kernels/cuda_add_low_rank_by_mma.h"
#include "kernels/cuda_factor_gradient_by_mma.h"
#include "kernels/cuda_narrow_rows_by_mma.h"
#include "layouts/low_rank_tiles.h"
#include "runtime/src/cuda/factors.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kAddingTile;
using layouts::cuda::kNarrowingTile;
using layouts::cuda::kTileLanes;

/// `b` in the form of `a`, [E, r, width].
ConstTensor by_rank(const ConstTensor& b) {
  const Dims& shape = b.shape();
  const Dims& strides = b.strides();
  return {
      b.data(), b.dtype(), {shape[0], shape[2], shape[1]}, {strides[0], strides[2], strides[1]}};
}

Stack factor_of(Multiplier& multiplier, const ConstTensor& by_rank) {
  return dense_factor(multiplier.groups.queue(), by_rank, multiplier.type());
}

/// Whether the kernels for narrow rows can take it. The general ones take the rest.
bool suits_kernels(const auto& operand, DType dtype) {
  return dtype == DType::bf16 && is_wide(operand);
}

/// Narrow rows are laid out for those kernels wherever they may run, with zeros past the rank.
Matrix whole_vectors(Matrix narrow) {
  narrow.columns = round_up(narrow.columns, kTileLanes);
  return narrow;
}

void launch_by_factor(Groups& groups, auto kernel, const layouts::cuda::TileShape& shape,
                      const Matrix& x, int64_t uses, const Stack& factor, auto&&... rest) {
  const Matrix& tiles = groups.tiles(shape.rows, shape.team_rows());
  groups.queue().launch(kernel, groups.order_buffer(), groups.is_reordered(), uses, tiles.buffer(),
                        x.buffer(), factor.buffer(), rest...);
}

Matrix scaled(Groups& groups, const Matrix& rows, float scale) {
  if (scale == 1) return rows;
  Queue& queue = groups.queue();
  const Matrix out = scratch_matrix(queue, rows.dtype, rows.rows, rows.columns);
  combine(queue,
          {rows, groups.expert_of_row(), groups.experts(), 1, filled(queue, scale, 1, rows.rows)},
          out);
  return out;
}

/// Row r is scale * factor[e] @ x[r / uses]. Only rows that suit the kernels are given a `place`.
Matrix narrowed(Multiplier& multiplier, const Matrix& x, int64_t uses, const Stack& factor,
                float scale, const std::optional<Matrix>& place = {}) {
  Groups& groups = multiplier.groups;
  Queue& queue = groups.queue();
  const DType type = multiplier.type();
  const int64_t rank = factor.first.rows;
  if (!suits_kernels(factor, type)) {
    const Matrix rows =
        scaled(groups, multiplier.product({x, uses, factor.transposed()}, DType::f32), scale);
    return type == DType::f32 ? rows
                              : padded_rows(queue, rows, type, kTileLanes).column_block({0, rank});
  }
  const Matrix out =
      place ? *place : scratch_matrix(queue, type, groups.rows(), round_up(rank, kTileLanes));
  launch_by_factor(groups, kernels::cuda_narrow_rows_by_mma(DType::bf16), kNarrowingTile,
                   padded_rows(queue, x, type, kTileLanes), uses, factor, scale, words_of(out));
  return out.column_block({0, rank});
}

/// out[r] += narrow[r] @ factor[e]
void add_widened(Multiplier& multiplier, const Matrix& narrow, const Stack& factor,
                 const Matrix& out) {
  Groups& groups = multiplier.groups;
  if (suits_kernels(factor, multiplier.type()) && suits_kernels(out, out.dtype)) {
    return launch_by_factor(groups, kernels::cuda_add_low_rank_by_mma(DType::bf16), kAddingTile,
                            whole_vectors(narrow), 1, factor, words_of(out), words_of(out));
  }
  const Matrix term = multiplier.product({narrow, 1, factor}, out.dtype);
  combine(groups.queue(),
          {.rows = term, .ids = groups.expert_of_row(), .experts = groups.experts(), .addend = out},
          out);
}

/// out[e] = transpose(narrow) @ wide[r / uses], over expert e's rows.
void write_factor_gradient(Multiplier& multiplier, const Matrix& narrow, const Matrix& wide,
                           int64_t uses, const ConstTensor& out) {
  Groups& groups = multiplier.groups;
  Queue& queue = groups.queue();
  const GroupedRows right = groups.grouped(wide, uses);
  if (multiplier.type() != DType::bf16 || !suits_kernels(wide, wide.dtype) ||
      wide.columns % kTileLanes != 0) {
    return multiplier.wgrad(groups.grouped(narrow), right, Stack::of(out));
  }
  const bool is_direct = out.dtype() != DType::f16 && is_wide(Stack::of(out));
  const ConstTensor dense = is_direct ? out : scratch_tensor(queue, DType::bf16, out.shape());
  const Stack sums = Stack::of(dense);
  sums.require_addressable(queue.check());
  const GroupedRows left = groups.grouped(whole_vectors(narrow));
  queue.launch(kernels::cuda_factor_gradient_by_mma(DType::bf16, dense.dtype()),
               groups.order_buffer(), left.uses, right.uses, groups.sorted().ends.row_buffer(),
               narrow.columns, left.rows.buffer(), right.rows.buffer(), words_of(sums));
  if (!is_direct) write_factor(queue, dense, out);
}

}  // namespace

int64_t joinable_ranks(const Adapters& adapters) {
  int64_t ranks = 0;
  for (const auto& [adapter, columns] : on_inputs(adapters)) {
    const int64_t rank = adapter.a.shape()[1];
    if (rank % kTileLanes != 0 || columns.size() % kTileLanes != 0) return 0;
    ranks += rank;
  }
  return ranks;
}

void add_adapter(Multiplier& multiplier, const Adapter& adapter, const Matrix& x, int64_t uses,
                 const Matrix& out) {
  const Matrix narrow =
      narrowed(multiplier, x, uses, factor_of(multiplier, adapter.a), adapter.scale);
  add_widened(multiplier, narrow, factor_of(multiplier, by_rank(adapter.b)), out);
}

Adapter paired(Multiplier& multiplier, const Adapter& adapter, Range columns, int64_t width) {
  const ConstTensor b = by_rank(adapter.b);
  Adapter pairs = adapter;
  pairs.b = by_rank(
      tensor_of(paired_factor(multiplier.groups.queue(), b, multiplier.type(), columns, width)));
  return pairs;
}

AdapterBackward::AdapterBackward(Multiplier& multiplier, const Adapter& adapter, const Matrix& grad,
                                 int64_t uses, const std::optional<Matrix>& narrow_place)
    : multiplier_(multiplier),
      adapter_(adapter),
      a_(factor_of(multiplier, adapter.a)),
      grad_(grad),
      grad_uses_(uses),
      narrow_grad_(narrowed(multiplier, grad, uses, factor_of(multiplier, by_rank(adapter.b)),
                            adapter.scale, narrow_place)) {}

void AdapterBackward::add_to_input_gradient(const Matrix& out) const {
  add_widened(multiplier_, narrow_grad_, a_, out);
}

void AdapterBackward::write_gradients(const Matrix& x, int64_t uses) const {
  if (adapter_.of_a) write_factor_gradient(multiplier_, narrow_grad_, x, uses, *adapter_.of_a);
  if (adapter_.of_b) {
    write_factor_gradient(multiplier_, narrowed(multiplier_, x, uses, a_, adapter_.scale), grad_,
                          grad_uses_, by_rank(*adapter_.of_b));
  }
}

}  // namespace halmoe::internal::cuda
