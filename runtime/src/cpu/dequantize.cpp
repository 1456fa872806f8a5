#include "runtime/src/cpu/dequantize.h"

#include "kernels/dequantize.h"
#include "kernels/dequantize_apart.h"
#include "layouts/block_panels.h"
#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

void dequantize_blocks(const Executor& serial, const QuantizedMatrix& row, const Matrix& out) {
  const Format& format = format_of(row.format);
  const int group = format.scales.group_values;
  launch(serial, kernels::dequantize(serial.features(), encoding_of(row.format)),
         row.bytes.row_buffer(),
         Buffer(out.data, DType::f32,
                {{4},
                 {group / 4, 4},
                 {kStepValues / group, group},
                 {format.block_values / kStepValues, kStepValues},
                 {row.values / format.block_values, format.block_values}}));
}

/// Whole groups go together. The row may start and end within one.
void dequantize_codes(const Executor& serial, const QuantizedMatrix& row, const ScalesApart& apart,
                      const Matrix& out) {
  float global_scale = 0;
  copy(serial, apart.global_scale, Matrix::dense(&global_scale, DType::f32, 1, 1));
  const auto kernel = kernels::dequantize_apart(serial.features(), row.format, apart.scales.dtype);
  const int64_t group = apart.block.columns;
  for (int64_t first = 0; first < row.values;) {
    const auto [number, within] = std::div(apart.first_value + first, group);
    const int64_t length = std::min(group - within, row.values - first);
    const int64_t count = length == group ? (row.values - first) / group : 1;
    const auto of_groups = [&, first_group = number](const Matrix& factors) {
      return factors.row(apart.first_row / apart.block.rows)
          .column_block({first_group, first_group + count})
          .row_buffer();
    };
    launch(serial, kernel, row.bytes.row_buffer(), of_groups(apart.scales), of_groups(apart.zeros),
           global_scale, first, length,
           Buffer(out.column_block({first, row.values}).data, DType::f32,
                  {{length}, {count, length}}));
    first += length * count;
  }
}

Matrix matrix_of(const Tensor& tensor, int64_t index) {
  return Matrix::of(tensor, offset_of_entry(tensor, tensor.rank() - 2, index));
}

}  // namespace

void dequantize(const Executor& serial, const QuantizedMatrix& weights, const Matrix& out) {
  if (out.empty()) return;
  for (int64_t index = 0; index < out.rows; ++index) {
    const QuantizedMatrix row = weights.block({index, index + 1}, {0, weights.values});
    if (row.apart) {
      dequantize_codes(serial, row, *row.apart, out.row(index));
    } else {
      dequantize_blocks(serial, row, out.row(index));
    }
  }
}

/// A task takes one piece of a row through a dense tile.
void dequantize(Call& call, const QuantizedTensor& w, const Tensor& out) {
  if (element_count(w.shape()) == 0) return;
  const Executor serial = call.executor().serial();
  const Matrix tiles = scratch_matrix(call, DType::f32, call.executor().threads(), kColumnTileCap);
  const Matrix first = Matrix::of(out);
  const int64_t in_row = divide_up(first.columns, kColumnTileCap);
  const int64_t rows = element_count(w.shape()) / first.columns;
  call.executor().parallel(rows * in_row, [&](int64_t piece, int worker) {
    const auto [matrix, row] = std::div(piece / in_row, first.rows);
    const Range values =
        Range{0, first.columns}.from(piece % in_row * kColumnTileCap, kColumnTileCap);
    const Matrix tile = tiles.row(worker).column_block({0, values.size()});
    dequantize(serial, QuantizedMatrix::of(w, matrix).block({row, row + 1}, values), tile);
    copy(serial, tile, matrix_of(out, matrix).block({row, row + 1}, values));
  });
}

}  // namespace halmoe::internal::cpu
