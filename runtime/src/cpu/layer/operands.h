// A layer's weights as the matmul engine takes them.
#pragma once

#include "runtime/src/core/arguments/layer_weights.h"
#include "runtime/src/cpu/matmul/engine.h"

namespace halmoe::internal::cpu {

class LayerOperands {
 public:
  LayerOperands() = default;
  LayerOperands(const LayerOperands&) = delete;
  LayerOperands& operator=(const LayerOperands&) = delete;
  virtual ~LayerOperands() = default;

  [[nodiscard]] virtual const LayerSpec& spec() const = 0;
  /// D x input_columns().
  [[nodiscard]] virtual Operand input_projection(int64_t expert, int part) const = 0;
  /// H x D.
  [[nodiscard]] virtual Operand output_projection(int64_t expert) const = 0;
};

/// Valid while the weights are.
class OperandsInPlace final : public LayerOperands {
 public:
  explicit OperandsInPlace(const WeightsInPlace& layer) : layer_(layer) {}

  [[nodiscard]] const LayerSpec& spec() const override { return layer_.spec(); }
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const override;
  [[nodiscard]] Operand output_projection(int64_t expert) const override;

 private:
  const WeightsInPlace& layer_;
};

}  // namespace halmoe::internal::cpu
