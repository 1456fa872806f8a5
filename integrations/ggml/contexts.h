// halmoe's Contexts on ggml's threads.
#pragma once

#include <optional>

#include "halmoe/context.h"

namespace halmoe::ggml {

/// Under one Context, packed weights give a row the same bits in any batch, so with AMX even one
/// row takes the matrix units. ggml makes no such promise, and a second Context lets few rows take
/// the faster integer dot products, on the same packed weights.
class Contexts {
 public:
  explicit Contexts(int threads);

  Context& best() { return best_; }
  Context& without_matrix_units() { return capped_ ? *capped_ : best_; }

 private:
  Context best_;
  std::optional<Context> capped_;
};

}  // namespace halmoe::ggml
