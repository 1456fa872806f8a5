#include "runtime/src/cuda/groups.h"

#include <cmath>

#include "kernels/cuda_find_groups.h"
#include "kernels/cuda_list_tiles.h"
#include "kernels/cuda_merge_runs.h"
#include "layouts/cuda_sizes.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {
namespace {

/// For each of 0 to count - 1, how many of `ascending` are no greater.
Indices count_up_to(Queue& queue, Indices ascending, int64_t count) {
  const auto out = queue.scratch<int32_t>(count);
  if (count > 0) queue.launch(kernels::cuda_find_groups(), buffer_of(ascending), buffer_of(out));
  return out;
}

/// A pass costs a launch, and a search of each run that it merges.
int64_t runs_per_pass(int64_t entries) {
  constexpr int64_t kMostInOnePass = 512;
  constexpr double kMostRuns = 64;
  if (entries <= kMostInOnePass) return entries;
  const auto all = static_cast<double>(entries);
  const double passes = std::ceil(std::log2(all) / std::log2(kMostRuns));
  return static_cast<int64_t>(std::min(kMostRuns, std::ceil(std::pow(all, 1 / passes))));
}

Groups::Sorted sort(Queue& queue, Indices ids, int64_t experts) {
  using layouts::cuda::kMergeGranule;
  const int64_t entries = std::ssize(ids);
  Groups::Sorted sorted{.experts = ids, .order = ids};
  int64_t length = 1;
  do {
    const int64_t granules =
        divide_up(std::min(runs_per_pass(entries), divide_up(entries, length)), kMergeGranule);
    const auto merged = queue.scratch<int32_t>(2 * entries);
    queue.launch(kernels::cuda_merge_runs(), buffer_of(sorted.experts), buffer_of(sorted.order),
                 experts, length, granules, buffer_of(merged.first(entries)),
                 buffer_of(merged.last(entries)));
    sorted = {merged.first(entries), merged.last(entries)};
    length *= granules * kMergeGranule;
  } while (length < entries);
  return sorted;
}

}  // namespace

Groups Groups::of_ends(Queue& queue, Indices ends, int64_t rows) {
  return {queue, count_up_to(queue, ends, rows), std::ssize(ends), true};
}

Groups Groups::single(Queue& queue, int64_t rows) {
  return {queue, locate(queue, {.shape = {rows}}), 1, true};
}

const Groups::Sorted& Groups::sorted() {
  if (!sorted_) {
    sorted_ = is_in_order_ ? Sorted{expert_of_row_} : sort(queue_, expert_of_row_, experts_);
    sorted_->ends = count_up_to(queue_, sorted_->experts, experts_);
  }
  return *sorted_;
}

const Matrix& Groups::tiles(int height) {
  if (std::exchange(tile_height_, height) == height) return tiles_;
  const Indices ends = sorted().ends;
  tiles_ = scratch_matrix(queue_, DType::i32, rows() / height + experts_ + 1,
                          layouts::cuda::kTileFields);
  queue_.launch(kernels::cuda_list_tiles(), buffer_of(ends), rows(), height, tiles_.buffer());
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
