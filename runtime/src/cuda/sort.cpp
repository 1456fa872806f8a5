#include "runtime/src/cuda/sort.h"

#include <cmath>

#include "kernels/cuda_count_sort.h"
#include "kernels/cuda_find_groups.h"
#include "kernels/cuda_merge_runs.h"
#include "layouts/cuda_sizes.h"

namespace halmoe::internal::cuda {
namespace {

/// A pass costs a launch, and a search of each run that it merges.
int64_t runs_per_pass(int64_t entries) {
  constexpr double kMostRuns = 64;
  const auto all = static_cast<double>(entries);
  const double passes = std::max(std::ceil(std::log2(all) / std::log2(kMostRuns)), 1.0);
  return static_cast<int64_t>(std::min(kMostRuns, std::ceil(std::pow(all, 1 / passes))));
}

}  // namespace

Indices count_up_to(Queue& queue, Indices ascending, int64_t count) {
  const auto out = queue.scratch<int32_t>(count);
  if (count > 0) queue.launch(kernels::cuda_find_groups(), buffer_of(ascending), buffer_of(out));
  return out;
}

StablySorted sort_stably(Queue& queue, Indices ids, int64_t experts) {
  using layouts::cuda::kMergeGranule;
  const int64_t entries = std::ssize(ids);
  Indices keys = ids;
  Indices order = ids;
  int64_t length = 1;
  do {
    const int64_t granules =
        divide_up(std::min(runs_per_pass(entries), divide_up(entries, length)), kMergeGranule);
    const auto merged = queue.scratch<int32_t>(2 * entries);
    queue.launch(kernels::cuda_merge_runs(), buffer_of(keys), buffer_of(order), experts, length,
                 granules, buffer_of(merged.first(entries)), buffer_of(merged.last(entries)));
    keys = merged.first(entries);
    order = merged.last(entries);
    length *= granules * kMergeGranule;
  } while (length < entries);
  return {{order, row_of(count_up_to(queue, keys, experts))}, keys};
}

Sorted sort_by_expert(Queue& queue, Indices ids, int64_t experts) {
  // Counting takes two launches, but its work grows with rows x (experts + rows / kSortLanes).
  constexpr int64_t kMostExperts = 1024;
  constexpr int64_t kMostRows = 1 << 19;
  if (experts > kMostExperts || std::ssize(ids) > kMostRows) {
    const StablySorted sorted = sort_stably(queue, ids, experts);
    return {sorted.order, sorted.ends};
  }
  const Matrix firsts = scratch_matrix(queue, DType::i32, experts + 1, layouts::cuda::kSortLanes);
  const auto order = queue.scratch<int32_t>(std::ssize(ids));
  queue.launch(kernels::cuda_count_sort(), buffer_of(ids), experts, firsts.buffer(),
               buffer_of(order));
  // An expert ends where the next one's first lane starts.
  return {order, firsts.block({1, experts + 1}, {0, 1}).transposed()};
}

}  // namespace halmoe::internal::cuda
