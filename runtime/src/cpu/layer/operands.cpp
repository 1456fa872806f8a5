#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {
namespace {

std::optional<Matrix> matrix_of(const std::optional<ConstTensor>& bias) {
  return bias ? std::optional(Matrix::of(*bias)) : std::nullopt;
}

std::optional<Matrix> bias_of(const std::optional<Matrix>& bias, int64_t expert, Range columns) {
  return bias ? std::optional(bias->block({expert, expert + 1}, columns)) : std::nullopt;
}

}  // namespace

LayerOperands LayerOperands::of(const WeightsInPlace& layer) {
  return {.spec = layer.spec(),
          .gate_up = layer.input(0),
          .up = layer.input_matrices() == 2 ? std::optional<StoredWeights>(layer.input(1))
                                            : std::nullopt,
          .down = layer.down(),
          .gate_up_bias = matrix_of(layer.gate_up_bias()),
          .down_bias = matrix_of(layer.down_bias())};
}

Operand LayerOperands::input_projection(int64_t expert, int part) const {
  const Range columns{part * input_columns(), (part + 1) * input_columns()};
  const WeightView stored = input(part).at(expert);
  const bool is_whole = input_matrices() == input_parts();
  return {is_whole ? stored : stored.block({0, spec.model_width}, columns),
          bias_of(gate_up_bias, expert, columns)};
}

Operand LayerOperands::output_projection(int64_t expert) const {
  return {down.at(expert), bias_of(down_bias, expert, {0, spec.model_width})};
}

LayerChoices LayerOperands::choices(Features features, DType x, int64_t tokens) const {
  const Demand demand{spec.rounding(x), tokens, spec.batch_invariant, spec.experts > 1};
  return {choose_together(features, {input(0).type(), input(1).type()}, demand),
          choose(features, down.type(), demand)};
}

}  // namespace halmoe::internal::cpu
