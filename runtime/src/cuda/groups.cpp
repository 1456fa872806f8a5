#include "runtime/src/cuda/groups.h"

#include "kernels/cuda_list_tiles.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {

Groups Groups::of_ends(Queue& queue, Indices ends, int64_t rows) {
  return {queue, count_up_to(queue, ends, rows), std::ssize(ends), true};
}

Groups Groups::single(Queue& queue, int64_t rows) {
  return {queue, locate(queue, {.shape = {rows}}), 1, true};
}

const Sorted& Groups::sorted() {
  if (!sorted_) {
    sorted_ = is_in_order_ ? Sorted{.ends = row_of(count_up_to(queue_, expert_of_row_, experts_))}
                           : sort_by_expert(queue_, expert_of_row_, experts_);
  }
  return *sorted_;
}

const Matrix& Groups::tiles(int height) {
  if (std::exchange(tile_height_, height) == height) return tiles_;
  const Matrix& ends = sorted().ends;
  tiles_ = scratch_matrix(queue_, DType::i32, rows() / height + experts_ + 1,
                          layouts::cuda::kTileFields);
  queue_.launch(kernels::cuda_list_tiles(), ends.row_buffer(), rows(), height, tiles_.buffer());
  return tiles_;
}

Matrix Groups::in_order(const Matrix& rows, int64_t uses, const std::optional<Matrix>& weights) {
  if (is_in_order_ && uses == 1 && !weights) return rows;
  const Indices order = is_in_order_ ? identity_map(queue_, this->rows()) : sorted().order;
  const Matrix out = scratch_matrix(queue_, rows.dtype, this->rows(), rows.columns);
  gather_rows(queue_, {rows, order, uses, weights}, out);
  return out;
}

}  // namespace halmoe::internal::cuda
