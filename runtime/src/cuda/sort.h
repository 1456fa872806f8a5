// Sorts rows by expert. Those with no expert come last. There must be a row and an expert.
#pragma once

#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {

struct Sorted {
  Indices order;  ///< The row at each position.
  Matrix ends;    ///< One row, by expert.
};

/// An expert's rows are in the same order on every run, but not in their own.
Sorted sort_by_expert(Queue& queue, Indices ids, int64_t experts);

inline Matrix row_of(Indices values) {
  return Matrix::dense(values.data(), DType::i32, 1, std::ssize(values));
}

struct StablySorted : Sorted {
  Indices experts;  ///< By position.
};

StablySorted sort_stably(Queue& queue, Indices ids, int64_t experts);

/// For each of 0 to count - 1, how many of `ascending` are no greater. The result ascends, even if
/// they do not.
Indices count_up_to(Queue& queue, Indices ascending, int64_t count);

}  // namespace halmoe::internal::cuda
