#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {
namespace {

std::optional<Matrix> bias_of(const std::optional<ConstTensor>& bias, int64_t expert,
                              Range columns) {
  if (!bias) return std::nullopt;
  return Matrix::of(*bias).block({expert, expert + 1}, columns);
}

/// Weights are stored with a row for each column of the product.
Operand operand_of(const WeightSet& weights, const Matrix& rows,
                   const std::optional<Matrix>& bias) {
  if (const auto format = weights.format()) return {Blocks{rows, *format}, bias};
  return {rows.transposed(), bias};
}

}  // namespace

Operand OperandsInPlace::input_projection(int64_t expert, int part) const {
  const Range columns{part * spec().input_columns(), (part + 1) * spec().input_columns()};
  const Matrix stored = layer_.input(part).matrix(expert);
  return operand_of(layer_.input(part),
                    layer_.input_matrices() == 2 ? stored : stored.row_block(columns),
                    bias_of(layer_.gate_up_bias(), expert, columns));
}

Operand OperandsInPlace::output_projection(int64_t expert) const {
  return operand_of(layer_.down(), layer_.down().matrix(expert),
                    bias_of(layer_.down_bias(), expert, {0, spec().model_width}));
}

}  // namespace halmoe::internal::cpu
