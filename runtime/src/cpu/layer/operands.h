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
  [[nodiscard]] virtual WeightType input_type(int part) const = 0;
  [[nodiscard]] virtual WeightType output_type() const = 0;
  /// D x input_columns().
  [[nodiscard]] virtual Operand input_projection(int64_t expert, int part) const = 0;
  /// H x D.
  [[nodiscard]] virtual Operand output_projection(int64_t expert) const = 0;
};

struct LayerPaths {
  Paths input{};
  const MatmulPath* output = nullptr;
};

LayerPaths choose_paths(Features features, const LayerOperands& layer, Rounding allowed);

/// Valid while the weights are.
class OperandsInPlace final : public LayerOperands {
 public:
  explicit OperandsInPlace(const WeightsInPlace& layer) : layer_(layer) {}

  [[nodiscard]] const LayerSpec& spec() const override { return layer_.spec(); }
  [[nodiscard]] WeightType input_type(int part) const override;
  [[nodiscard]] WeightType output_type() const override;
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const override;
  [[nodiscard]] Operand output_projection(int64_t expert) const override;

 private:
  const WeightsInPlace& layer_;
};

}  // namespace halmoe::internal::cpu
