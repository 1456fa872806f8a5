#include "runtime/src/cpu/layer/projections.h"

#include "kernels/activate.h"
#include "kernels/activate_to_bf16.h"

namespace halmoe::internal::cpu {

MatmulShape InputProjection::shape(const LayerOperands& layer, const LayerChoices& choices,
                                   int64_t rows) {
  return {.choices = choices.input,
          .groups = layer.spec.experts,
          .rows = rows,
          .depth = layer.spec.model_width,
          .columns = layer.input_columns(),
          .parts = layer.input_parts()};
}

Operand InputProjection::operand(int64_t group, int part) const {
  return layer_.input_projection(group, part);
}

void InputProjection::load(const Executor& executor, int64_t /*group*/, Range rows, Range depth,
                           const Matrix& staged) const {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Matrix token = x_.row(assignment_of_row_[row] / top_k_);
    copy(executor, token.column_block(depth), staged.row(row - rows.begin));
  }
}

void InputProjection::add_terms(const Executor& executor, int64_t group, int part, Range rows,
                                Range columns, const Matrix& sums) const {
  if (adapters_.empty()) return;
  const int64_t first = part * layer_.input_columns() + columns.begin;
  adapters_.add_to_product(executor, group, rows, first, sums);
}

void InputProjection::store(const Executor& executor, int64_t /*group*/, Range rows, Range columns,
                            std::span<const Matrix> sums) const {
  if (!saved_.empty()) save(executor, rows, columns, sums);
  if (layer_.has_joined_halves()) return copy(executor, sums[0], joined_.block(rows, columns));
  activate(executor, rows, columns, sums);
}

void InputProjection::finish(const Executor& executor, int64_t rows) const {
  if (!layer_.has_joined_halves()) return;
  const int64_t width = layer_.spec.expert_width;
  const int64_t height = divide_up(layouts::kTileBudget, joined_.columns * size_of(joined_.dtype));
  const Executor serial = executor.serial();
  executor.parallel(divide_up(rows, height), [&](int64_t task, int) {
    const Range block = Range{0, rows}.from(task * height, height);
    const std::array halves{joined_.block(block, {0, width}),
                            joined_.block(block, {width, 2 * width})};
    activate(serial, block, {0, width}, halves);
  });
}

void InputProjection::activate(const Executor& executor, Range rows, Range columns,
                               std::span<const Matrix> sums) const {
  const LayerSpec& spec = layer_.spec;
  const int64_t step = spec.gating == Gating::interleaved ? 2 : 1;
  const Matrix out =
      hidden_.block(rows, {columns.begin / step, round_up(columns.end / step, kHiddenGranule)});
  Matrix gate = sums.front();
  Matrix up = sums.back();
  if (spec.gating == Gating::interleaved) up = up.column_block({1, up.columns});
  gate.columns = up.columns = out.columns;
  gate.column_stride = up.column_stride = step;
  if (spec.gating == Gating::none) up = Matrix::ones(out.rows, out.columns);
  const auto kernel = out.dtype == DType::bf16 ? kernels::activate_to_bf16(executor.features())
                                               : kernels::activate(executor.features());
  launch(executor, kernel, gate.buffer(), up.buffer(), static_cast<int>(spec.activation),
         spec.alpha, spec.limit, out.buffer());
}

void InputProjection::save(const Executor& executor, Range rows, Range columns,
                           std::span<const Matrix> sums) const {
  for (int64_t part = 0; part < std::ssize(sums); ++part) {
    const int64_t first = part * layer_.spec.input_columns();
    const Matrix target = saved_.column_block({first + columns.begin, first + columns.end});
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      copy(executor, sums[part].row(row - rows.begin), target.row(assignment_of_row_[row]));
    }
  }
}

MatmulShape OutputProjection::shape(const LayerSpec& spec, const LayerChoices& choices,
                                    int64_t rows, int64_t columns) {
  return {.choices = {choices.output},
          .groups = spec.experts,
          .rows = rows,
          .depth = spec.expert_width,
          .columns = columns};
}

Operand OutputProjection::operand(int64_t group, int /*part*/) const {
  Operand operand = layer_.output_projection(group);
  if (band_.size() == layer_.spec.model_width) return operand;
  operand.weights = operand.weights.block({0, operand.weights.depth()}, band_);
  if (operand.bias) operand.bias = operand.bias->column_block(band_);
  return operand;
}

void OutputProjection::add_terms(const Executor& executor, int64_t group, int /*part*/, Range rows,
                                 Range columns, const Matrix& sums) const {
  adapters_.add_to_product(executor, group, rows, band_.begin + columns.begin, sums);
}

}  // namespace halmoe::internal::cpu
