// Low-rank adapters on a layer's matrices.
#pragma once

#include <optional>

#include "halmoe/tensor.h"

namespace halmoe::internal {

/// With `a` [E, r, K] and `b` [E, N, r], expert e's matrix acts as w[e] + scale * b[e] @ a[e].
struct Adapter {
  ConstTensor a, b;
  std::optional<Tensor> of_a, of_b;  ///< Where a backward pass writes their gradients.
  float scale = 1;
};

struct Adapters {
  /// The first is on the gate alone if it has no more rows than that.
  std::optional<Adapter> gate_up, up, down;

  [[nodiscard]] bool empty() const { return !gate_up && !up && !down; }
};

}  // namespace halmoe::internal
