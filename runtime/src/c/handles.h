// What the C interface's opaque handles hold.
#pragma once

#include <array>
#include <variant>

#include "halmoe/c_api.h"
#include "halmoe/halmoe.h"

struct halmoe_context {
  halmoe::Context object;
};

struct halmoe_weights {
  halmoe::Weights object;
  halmoe::Dims shape;
  halmoe::Device device;
  /// What it was made from, which a Weights does not show. A list has none.
  std::variant<std::monostate, halmoe::ConstTensor, halmoe::QuantizedTensor, halmoe::PackedWeights>
      source;
};

struct halmoe_plan {
  explicit halmoe_plan(const halmoe::Plan& plan);
  // It points into itself.
  halmoe_plan(const halmoe_plan&) = delete;
  halmoe_plan& operator=(const halmoe_plan&) = delete;
  ~halmoe_plan() = default;

  halmoe::Plan object;
  /// Of indices, counts and offsets. Each tensor's shape points at its length.
  std::array<std::int64_t, 3> lengths{};
  std::array<DLTensor, 3> tensors;
};

struct halmoe_experts {
  halmoe::Experts object;
};
