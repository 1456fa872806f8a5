// Packed weights on a device, as the records of layouts/records.h.
#pragma once

#include "layouts/record_tiles.h"
#include "runtime/src/cuda/packed/cache.h"

namespace halmoe::internal::cuda {

using layouts::cuda::Packing;

/// The memory of weights that were packed together. An expert's share of all of them is a page.
struct Store {
  Pages pages;  ///< On the device, or with a cache, on the host.
  Memory memory;
  std::unique_ptr<ExpertCache> cache;

  [[nodiscard]] int64_t device_bytes() const {
    return memory.bytes() + (cache ? cache->bytes() : 0);
  }
};

/// A matrix [columns, depth] for each expert.
struct RecordMatrices {
  Packing packing;
  int64_t experts, columns, depth;
  /// Whether the first half of the source's rows became the even columns, and the rest the odd.
  bool is_interleaved = false;
  std::shared_ptr<const Store> store;
  int64_t first_word = 0;  ///< In a page.
  /// [E, columns of all slabs], if the layout has them.
  Matrix column_factors, column_gains;
  Matrix grid;  ///< One row, for a codebook format.

  [[nodiscard]] const layouts::cuda::RecordLayout& layout() const { return layout_of(packing); }
  [[nodiscard]] int64_t slabs() const { return divide_up(columns, layouts::cuda::kRecordColumns); }
  [[nodiscard]] int64_t steps() const { return divide_up(depth, layouts::cuda::kRecordDepth); }
  [[nodiscard]] int64_t step_words() const { return slabs() * layout().words(); }

  /// The part of a page that holds these steps.
  [[nodiscard]] Range words_of(Range some_steps) const {
    return {first_word + some_steps.begin * step_words(),
            first_word + some_steps.end * step_words()};
  }
  [[nodiscard]] Range words() const { return words_of({0, steps()}); }

  /// Some steps of each page, as (word of all slabs, step, slot).
  [[nodiscard]] Buffer<3> records_in(const Pages& part) const {
    return {part.data,
            DType::u32,
            {{step_words()}, {part.words / step_words(), step_words()}, {part.count, part.stride}}};
  }
};

}  // namespace halmoe::internal::cuda
