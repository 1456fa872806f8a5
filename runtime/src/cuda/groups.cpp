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

const Matrix& Groups::tiles(int height, int granule) {
  if (!tiles_.contains(height))
    tiles_.emplace(height, tiles_of({{}, 0, experts_, true}, height, granule));
  return tiles_.at(height);
}

Matrix Groups::tiles_of(const Band& band, int height, int granule) {
  using namespace layouts::cuda;
  const Matrix& ends = sorted().ends;
  const int64_t count = std::min(rows(), rows() / height + band.slots + 1);
  const Matrix list = scratch_matrix(queue_, DType::i32, count, kListedFields);
  const bool has_places = !band.places.empty();
  queue_.launch(kernels::cuda_list_tiles(static_cast<int>(experts_ <= kMostStagedExperts)),
                ends.row_buffer(), has_places ? buffer_of(band.places) : ends.row_buffer(),
                has_places, band.first_place, band.slots, band.has_rest, rows(), height, granule,
                list.buffer());
  return list;
}

GroupedRows Groups::grouped(const Matrix& rows, int64_t uses) {
  return is_in_order_ ? GroupedRows{in_order(rows, uses)} : GroupedRows{rows, uses};
}

Matrix Groups::in_order(const Matrix& rows, int64_t uses) {
  if (is_in_order_ && uses == 1) return rows;
  const Indices order = is_in_order_ ? identity_map(queue_, this->rows()) : sorted().order;
  const Matrix out = scratch_matrix(queue_, rows.dtype, this->rows(), rows.columns);
  gather_rows(queue_, {rows, order, uses}, out);
  return out;
}

}  // namespace halmoe::internal::cuda
