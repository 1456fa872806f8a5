#include "runtime/src/cuda/packed/widened.h"

#include "kernels/cuda_widen_records.h"

namespace halmoe::internal::cuda {

using layouts::cuda::kRecordDepth;

DType widened_operand_type(const Queue& queue, int64_t rows, int64_t experts, DType narrowest) {
  return operand_type(queue, rows, experts, narrowest == DType::f32 ? DType::f32 : DType::bf16, {});
}

void widen(const Queue& queue, const RecordMatrices& weights, Buffer<3> records,
           const Matrix& column_factors, const Stack& out) {
  queue.launch(kernels::cuda_widen_records(weights.packing, out.first.dtype), records,
               column_factors.buffer(), weights.grid.row_buffer(),
               weights.is_interleaved ? weights.columns / 2 : 0, out.buffer());
}

namespace {

/// Whole steps of the depth of every expert, in the workspace, with rows in their source's order.
/// In float32 they are exact.
Stack slice_of(Queue& queue, const RecordMatrices& weights, std::span<const Stack> below,
               Range steps, DType dtype) {
  const Range depths{steps.begin * kRecordDepth, std::min(steps.end * kRecordDepth, weights.depth)};
  int64_t rows = weights.columns;
  for (const Stack& more : below) rows += more.first.rows;
  const Stack padded =
      Stack::of(scratch_tensor(queue, dtype, {weights.experts, rows, steps.size() * kRecordDepth}));
  padded.require_addressable(queue.check());
  const Stack out = padded.with(padded.first.column_block({0, depths.size()}));
  Range filled{0, weights.columns};
  if (const Stack own = padded.with(padded.first.row_block(filled)); !own.empty()) {
    Pages records = weights.store->pages.part(weights.words_of(steps));
    if (weights.store->cache) records = fetch_all(queue, records);
    widen(queue, weights, weights.records_in(records), weights.column_factors, own);
  }
  for (const Stack& more : below) {
    filled = {filled.end, filled.end + more.first.rows};
    convert(queue, tensor_of(more.with(more.first.column_block(depths))),
            tensor_of(out.with(out.first.row_block(filled))));
  }
  return out;
}

Matrix multiply_widened(const RecordMatrices& weights, std::span<const Stack> below,
                        Multiplier& multiplier, const Matrix& rows, int64_t uses, DType wanted) {
  constexpr int64_t kSliceBytes = 256 << 20;
  // The float kernels' tiles are two steps wide.
  constexpr int64_t kTileSteps = 2;
  Queue& queue = multiplier.groups.queue();
  const DType type = multiplier.type();
  const int64_t step_bytes = weights.experts * weights.columns * kRecordDepth * size_of(type);
  const int64_t most = kSliceBytes / std::max<int64_t>(step_bytes, 1);
  const int64_t size = std::max<int64_t>(most / kTileSteps * kTileSteps, 1);
  const Matrix out =
      scratch_matrix(queue, wanted == type ? type : DType::f32, multiplier.groups.rows(),
                     round_up(weights.depth, layouts::cuda::kTileLanes));
  const Matrix x = multiplier.prepared(rows);
  const Range all{0, weights.steps()};
  for (int64_t first = 0; first < all.end; first += size) {
    queue.borrowing([&] {
      const Stack slice = slice_of(queue, weights, below, all.from(first, size), type);
      const int64_t column = first * kRecordDepth;
      multiplier.product({x, uses, slice},
                         tensor_of(out.column_block({column, column + slice.first.columns})));
    });
  }
  return out.column_block({0, weights.depth});
}

}  // namespace

TransposedProduct widened_product(const RecordMatrices& weights, std::span<const Stack> below) {
  return std::bind_front(multiply_widened, std::cref(weights), below);
}

}  // namespace halmoe::internal::cuda
