#include "runtime/src/cpu/layer/activation_gradient.h"

#include <cstdlib>

#include "kernels/activate_backward.h"
#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {
namespace {

/// Floats that the kernel reads or writes for each hidden element.
constexpr int64_t kFloatsTouched = 7;

/// The columns of gate (0) or up (1).
Matrix half_of(const Matrix& projected, const LayerSpec& spec, int64_t half) {
  const int64_t width = spec.expert_width;
  const bool is_interleaved = spec.gating == Gating::interleaved;
  const int64_t first = is_interleaved ? half : half * width;
  Matrix part = projected.column_block({first, first + width});
  if (is_interleaved) part.column_stride = 2;
  return part;
}

Buffer<1> as_vector(const Matrix& column) {
  return {column.data, DType::f32, {{column.rows}}};
}

}  // namespace

ActivationGradient::ActivationGradient(Call& call, const LayerSpec& spec,
                                       const Matrix& pre_activations, const Matrix& of_weights)
    : executor_(call.executor()),
      spec_(spec),
      pre_activations_(pre_activations),
      of_weights_(of_weights),
      tile_rows_(layouts::kTileBudget / (kFloatsTouched * 4 * (spec.expert_width + 1)) + 1),
      tiles_(scratch_matrix(call, DType::f32, tile_rows_ * executor_.threads(),
                            kFloatsTouched * spec.expert_width)) {}

void ActivationGradient::run(std::span<const int32_t> assignment_of_row, const Rows& rows) const {
  const Range all{0, std::ssize(assignment_of_row)};
  executor_.parallel(divide_up(all.size(), tile_rows_), [&](int64_t task, int worker) {
    const Range range = all.from(task * tile_rows_, tile_rows_);
    const Matrix tile = tiles_.row_block({worker * tile_rows_, worker * tile_rows_ + range.size()});
    for (int64_t row = 0; row < range.size(); ++row) {
      copy(executor_.serial(), pre_activations_.row(assignment_of_row[range.begin + row]),
           tile.block({row, row + 1}, {0, spec_.projected_width()}));
    }
    if (spec_.expert_width > 0) run_tile(range, rows, tile);
    const Matrix& gradients = spec_.expert_width > 0 ? rows.weight_gradient : rows.bias_terms;
    for (int64_t row = range.begin; row < range.end && !of_weights_.empty(); ++row) {
      const auto [token, slot] = std::div(int64_t{assignment_of_row[row]}, of_weights_.columns);
      copy(executor_.serial(), gradients.row(row),
           of_weights_.block({token, token + 1}, {slot, slot + 1}));
    }
  });
}

void ActivationGradient::run_tile(Range range, const Rows& rows, const Matrix& tile) const {
  const Executor serial = executor_.serial();
  const int64_t width = spec_.expert_width;
  const bool rounds = rows.weighted_hidden.dtype != DType::f32;
  const Matrix hidden =
      rounds ? tile.column_block({4 * width, 5 * width}) : rows.weighted_hidden.row_block(range);
  const Matrix gradient = rounds
                              ? tile.column_block({5 * width, 5 * width + spec_.projected_width()})
                              : rows.projected_gradient.row_block(range);
  const Matrix up = half_of(tile, spec_, 1);
  const bool is_gated = spec_.gating != Gating::none;
  if (!is_gated) copy(serial, Matrix::ones(up.rows, up.columns), up);
  const Matrix up_gradient =
      is_gated ? half_of(gradient, spec_, 1) : tile.column_block({2 * width, 3 * width});
  launch(serial, kernels::activate_backward(serial.features()), half_of(tile, spec_, 0).buffer(),
         up.buffer(), rows.hidden_gradient.row_block(range).buffer(),
         as_vector(rows.weights.row_block(range)), as_vector(rows.bias_terms.row_block(range)),
         static_cast<int>(spec_.activation), spec_.alpha, spec_.limit,
         half_of(gradient, spec_, 0).buffer(), up_gradient.buffer(), hidden.buffer(),
         tile.column_block({3 * width, 4 * width}).buffer(),
         as_vector(rows.weight_gradient.row_block(range)));
  if (!rounds) return;
  copy(serial, hidden, rows.weighted_hidden.row_block(range));
  copy(serial, gradient, rows.projected_gradient.row_block(range));
}

}  // namespace halmoe::internal::cpu
