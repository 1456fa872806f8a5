// Which path multiplies. Every such decision is made in select.cpp.
#pragma once

#include <array>
#include <span>

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

/// A path that a task takes in place of its call's, if it has no more rows than this.
struct Shortcut {
  const MatmulPath* path;
  int64_t most_rows = kMaxExtent;
};

/// The paths of one call. Its `path` takes any task, and decides the sizes of all.
struct Choice {
  const MatmulPath* path = nullptr;
  std::span<const Shortcut> shortcuts;
  bool needs_experts = false;

  [[nodiscard]] DType staged_type(DType sum_type = DType::f32) const {
    return path->staged_type(sum_type);
  }
};

/// Operands that share one pass over the rows: gate and up.
inline constexpr int kMaxParts = 2;

using Choices = std::array<Choice, kMaxParts>;
using Paths = std::array<const MatmulPath*, kMaxParts>;

/// What a call knows before it is cut into tasks.
struct Demand {
  Rounding allowed;
  /// The most rows that meet one matrix.
  int64_t rows = kMaxExtent;
  /// Whether a row must get the same bits in any batch, which rules out choosing by the rows.
  bool batch_invariant = false;
  /// Whether there are several matrices, so that a core takes one whole and not a narrow slice.
  bool has_experts = false;
};

/// The fastest paths that these features run, and that round no more than is allowed.
Choice choose(Features features, const WeightType& weights, const Demand& demand);

/// For gate and up, whose paths then stage rows in one type.
Choices choose_together(Features features, const std::array<WeightType, kMaxParts>& weights,
                        const Demand& demand);

/// For the matmuls without a `precision`: they round nothing that is not bfloat16 already.
Choice choose_exact(Features features, DType weights, DType rows);

/// For all of a backward pass, which takes quantised and packed weights as float32.
Choice choose_backward(Features features, std::initializer_list<WeightType> weights,
                       Rounding allowed);

/// The paths of a task with this many rows, on the weights of each of its parts.
Paths choose_for_task(Features features, const Choices& choices,
                      std::span<const WeightView* const> weights, int64_t rows);

}  // namespace halmoe::internal::cpu
