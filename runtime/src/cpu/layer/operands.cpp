#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {
namespace {

std::optional<Matrix> bias_of(const std::optional<ConstTensor>& bias, int64_t expert,
                              Range columns) {
  if (!bias) return std::nullopt;
  return Matrix::of(*bias).block({expert, expert + 1}, columns);
}

/// Weights are stored with a row for each column of the product.
WeightView view_of(const WeightSet& weights, int64_t expert, Range columns) {
  if (!weights.format()) return weights.matrix(expert).row_block(columns).transposed();
  const Blocks whole(weights.quantized(expert));
  return whole.block({0, whole.depth()}, columns);
}

WeightType type_of(const WeightSet& weights) {
  return weights.format() ? Blocks(weights.quantized(0)).type()
                          : WeightType::in_place(weights.dtype());
}

}  // namespace

LayerPaths choose_paths(Features features, const LayerOperands& layer, Rounding allowed) {
  const auto for_inputs = [&](Rounding rounding) {
    return Paths{
        &choose_path(features, layer.input_type(0), rounding),
        &choose_path(features, layer.input_type(layer.spec().input_parts() - 1), rounding)};
  };
  Paths input = for_inputs(allowed);
  // Gate and up share their staged rows.
  if (input[0]->staged_type() != input[1]->staged_type())
    input = for_inputs({false, allowed.to_int8, allowed.spares_8_bit_weights});
  return {input, &choose_path(features, layer.output_type(), allowed)};
}

WeightType OperandsInPlace::input_type(int part) const {
  return type_of(layer_.input(part));
}

WeightType OperandsInPlace::output_type() const {
  return type_of(layer_.down());
}

Operand OperandsInPlace::input_projection(int64_t expert, int part) const {
  const Range columns{part * spec().input_columns(), (part + 1) * spec().input_columns()};
  const Range stored = layer_.input_matrices() == 2 ? Range{0, columns.size()} : columns;
  return {view_of(layer_.input(part), expert, stored),
          bias_of(layer_.gate_up_bias(), expert, columns)};
}

Operand OperandsInPlace::output_projection(int64_t expert) const {
  const Range columns{0, spec().model_width};
  return {view_of(layer_.down(), expert, columns), bias_of(layer_.down_bias(), expert, columns)};
}

}  // namespace halmoe::internal::cpu
