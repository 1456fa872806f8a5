#include "runtime/src/cuda/packed/depth_split.h"

#include "runtime/src/cuda/packed/product.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kRecordDepth;

/// Equal parts, of whole records, and no more than the device runs at once.
int64_t parts_for(const Queue& queue, const RecordMatrices& whole) {
  constexpr int64_t kBlocksPerMultiprocessor = 2;
  constexpr int64_t kFewestSteps = 2;
  constexpr int64_t kMostParts = 8;
  if (whole.experts != 1 || whole.store->cache || whole.columns == 0 ||
      whole.depth % kRecordDepth != 0) {
    return 1;
  }
  const int64_t blocks =
      divide_up(whole.slabs(), shape_of(layouts::cuda::RecordTile::mma_few).warps);
  int64_t parts = std::min({kMostParts, whole.steps() / kFewestSteps,
                            kBlocksPerMultiprocessor * queue.multiprocessors() / blocks});
  while (parts > 1 && whole.steps() % parts != 0) --parts;
  return parts;
}

RecordMatrices cut(const RecordMatrices& whole, int64_t parts) {
  RecordMatrices pieces = whole;
  pieces.experts = parts;
  pieces.depth /= parts;
  pieces.first_word = 0;
  const int64_t words = pieces.words().size();
  pieces.store = std::make_shared<Store>(
      Store{.pages = {whole.store->pages.part(whole.words()).data, parts, words, words}});
  for (Matrix* of_columns : {&pieces.column_factors, &pieces.column_gains}) {
    if (of_columns->empty()) continue;
    of_columns->rows = parts;
    of_columns->row_stride = 0;
  }
  return pieces;
}

}  // namespace

DepthSplit::DepthSplit(Queue& queue, const RecordMatrices& whole)
    : parts_(parts_for(queue, whole)), pieces_(parts_ > 1 ? cut(whole, parts_) : whole) {
  if (parts_ <= 1) return;
  part_of_row_ = queue.allocate(kMostRows * parts_ * size_of(DType::i32));
  const Indices made = locate(queue, {.shape = {kMostRows, parts_}, .steps = {0, 1}});
  convert(queue, tensor_of(row_of(made)), tensor_of(row_of(part_of_row(kMostRows))));
}

Indices DepthSplit::part_of_row(int64_t rows) const {
  return {reinterpret_cast<const int32_t*>(part_of_row_.data()),
          static_cast<std::size_t>(rows * parts_)};
}

void DepthSplit::multiply(Queue& queue, const Matrix& x, DType type,
                          const std::optional<Matrix>& bias, const Matrix& out) const {
  const Indices parts = part_of_row(x.rows);
  const int64_t rows = std::ssize(parts);
  const Matrix cut_rows = Matrix::dense(as_dense(queue, x, type).data, type, rows, pieces_.depth);
  RoutedRows partial{.rows = RecordMultiplier(queue, parts, rows, parts_, type)
                                 .product({.x = cut_rows, .weights = pieces_}, DType::f32),
                     .ids = parts,
                     .experts = parts_,
                     .top_k = parts_,
                     .addend = bias};
  if (bias) {
    partial.addend->rows = x.rows;
    partial.addend->row_stride = 0;
  }
  combine(queue, partial, out);
}

}  // namespace halmoe::internal::cuda
