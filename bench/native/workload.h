// A layer with random weights, at a real model's shape.
#pragma once

#include "bench/native/ceilings.h"
#include "tests/reference/array.h"

namespace halmoe::bench {

using reference::Array;
using reference::Random;
using reference::random_expert_ids;

struct Model {
  const char* name;
  int64_t model_width;
  int64_t expert_width;
  int64_t experts;
  int64_t top_k;
};

inline constexpr Model kReferenceModel{"Qwen3-30B-A3B", 2048, 768, 128, 8};

struct Layer {
  Model model;
  Array gate_up;
  Array down;

  Layer(Random& random, const Model& model, DType dtype);

  /// Counts each touched expert's weights once, and `x` and its result.
  [[nodiscard]] Work work(const Array& x, const Array& expert_ids) const;
};

}  // namespace halmoe::bench
