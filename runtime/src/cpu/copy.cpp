#include "runtime/src/cpu/copy.h"

#include <array>

#include "kernels/convert.h"
#include "kernels/copy.h"

namespace halmoe::internal::cpu {
namespace {

bool is_beyond_kernel(int64_t size, int64_t from_stride, int64_t to_stride) {
  return size > kMaxTiledExtent ||
         (size > 1 && !(fits_kernel(from_stride) && fits_kernel(to_stride)));
}

std::array<Range, 2> halves_of(int64_t size) {
  return {{{0, size / 2}, {size / 2, size}}};
}

/// One half of each complex element, or both halves side by side where rows are contiguous.
Matrix complex_part(const Matrix& matrix, int part, bool takes_both) {
  const int bytes = size_of(matrix.dtype) / 2;
  return {.data = matrix.data + static_cast<int64_t>(part) * bytes,
          .dtype = unsigned_type(bytes),
          .rows = matrix.rows,
          .columns = matrix.columns * (takes_both ? 2 : 1),
          .row_stride = 2 * matrix.row_stride,
          .column_stride = takes_both ? 1 : 2 * matrix.column_stride};
}

}  // namespace

void copy(const Executor& executor, const Matrix& from, const Matrix& to) {
  if (to.empty()) return;
  const bool has_dense_rows = from.column_stride == 1 && to.column_stride == 1;
  if (is_complex(to.dtype)) {
    const bool takes_both = has_dense_rows && 2 * to.columns <= kMaxExtent;
    for (int part = 0; part < (takes_both ? 1 : 2); ++part) {
      copy(executor, complex_part(from, part, takes_both), complex_part(to, part, takes_both));
    }
  } else if (is_beyond_kernel(to.rows, from.row_stride, to.row_stride)) {
    for (const Range rows : halves_of(to.rows)) {
      copy(executor, from.row_block(rows), to.row_block(rows));
    }
  } else if (is_beyond_kernel(to.columns, from.column_stride, to.column_stride)) {
    for (const Range columns : halves_of(to.columns)) {
      copy(executor, from.column_block(columns), to.column_block(columns));
    }
  } else if (!has_dense_rows && from.row_stride == 1 && to.row_stride == 1) {
    copy(executor, from.transposed(), to.transposed());
  } else if (from.dtype != to.dtype) {
    launch(executor, kernels::convert(executor.features(), from.dtype, to.dtype), from.buffer(),
           to.buffer());
  } else {
    const int bytes = size_of(to.dtype);
    Matrix source = from;
    Matrix target = to;
    source.dtype = target.dtype = unsigned_type(bytes);
    launch(executor, kernels::copy(executor.features(), bytes), source.buffer(), target.buffer());
  }
}

void fill_with_zeros(const Executor& executor, const Matrix& out) {
  copy(executor, Matrix::zeros(out.dtype, out.rows, out.columns), out);
}

Matrix scratch_matrix(Call& call, DType dtype, int64_t rows, int64_t columns) {
  const int64_t bytes = saturating_product(saturating_product(rows, columns), size_of(dtype));
  return Matrix::dense(call.scratch(bytes).data(), dtype, rows, columns);
}

Matrix with_dense_rows(Call& call, const Matrix& source, DType dtype) {
  if (source.dtype == dtype && source.has_dense_rows()) return source;
  const Matrix staged = scratch_matrix(call, dtype, source.rows, source.columns);
  copy(call.executor(), source, staged);
  return staged;
}

DenseOutput::DenseOutput(Call& call, const Matrix& target, int64_t most_rows) : target_(target) {
  if (!target.has_dense_rows()) {
    staging_ = scratch_matrix(call, target.dtype, most_rows, target.columns);
  }
}

Matrix DenseOutput::rows(Range range) const {
  return target_.has_dense_rows() ? target_.row_block(range)
                                  : staging_.row_block({0, range.size()});
}

void DenseOutput::finish(const Executor& executor, Range range) const {
  if (!target_.has_dense_rows()) copy(executor, rows(range), target_.row_block(range));
}

}  // namespace halmoe::internal::cpu
