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

LayerPaths choose_paths(Features features, const LayerOperands& layer, Rounding allowed) {
  const auto for_inputs = [&](Rounding rounding) {
    return Paths{&choose_path(features, layer.input(0).type(), rounding),
                 &choose_path(features, layer.input(1).type(), rounding)};
  };
  Paths input = for_inputs(allowed);
  // Gate and up share their staged rows.
  if (input[0]->staged_type() != input[1]->staged_type())
    input = for_inputs({false, allowed.to_int8, allowed.demands_int8_under_narrow_weights});
  return {input, &choose_path(features, layer.down.type(), allowed)};
}

}  // namespace halmoe::internal::cpu
