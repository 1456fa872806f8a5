// A layer's weights as the matmul engine takes them.
#pragma once

#include "runtime/src/core/arguments/layer_weights.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"

namespace halmoe::internal::cpu {

struct LayerChoices {
  Choices input;
  Choice output;
};

/// A view, valid while the weights and biases are.
struct LayerOperands {
  LayerSpec spec;
  StoredWeights gate_up;
  std::optional<StoredWeights> up;  ///< With it, `gate_up` is the gate alone.
  StoredWeights down;
  std::optional<Matrix> gate_up_bias;  ///< A row for each expert, as the next has.
  std::optional<Matrix> down_bias;

  static LayerOperands of(const WeightsInPlace& layer);

  /// The weights as they are stored: gate_up, then up if it is apart.
  [[nodiscard]] int input_matrices() const { return up ? 2 : 1; }
  [[nodiscard]] const StoredWeights& input(int part) const {
    return part == 1 && up ? *up : gate_up;
  }

  /// Packed weights can only be cut at a granule of columns. If the up half of gate_up starts
  /// within one, both halves are multiplied as one operand, and activated afterwards.
  [[nodiscard]] bool has_joined_halves() const {
    return spec.gating == Gating::concat && !up && gate_up.is_packed() &&
           spec.expert_width % layouts::kColumnGranule != 0;
  }
  /// The operands of the first matmul, and the columns of each.
  [[nodiscard]] int input_parts() const { return has_joined_halves() ? 1 : spec.input_parts(); }
  [[nodiscard]] int64_t input_columns() const { return spec.projected_width() / input_parts(); }

  /// D x input_columns().
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const;
  /// H x D.
  [[nodiscard]] Operand output_projection(int64_t expert) const;

  /// What the selector gives both matmuls, for so many tokens of this type.
  [[nodiscard]] LayerChoices choices(Features features, DType x, int64_t tokens) const;
};

}  // namespace halmoe::internal::cpu
