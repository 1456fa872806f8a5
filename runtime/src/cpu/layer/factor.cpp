#include "runtime/src/cpu/layer/factor.h"

#include <algorithm>

#include "kernels/transpose.h"
#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {
namespace {

using layouts::kColumnGranule;

/// The columns of one task that copies across the experts. Each is a run of memory of its own.
constexpr int64_t kColumnsAcross = 32;

bool suits_kernels(const MatrixStack& stack) {
  const Matrix& first = stack.first;
  return first.dtype == DType::f32 && first.has_dense_rows() && first.columns % kColumnGranule == 0;
}

/// Rows and matrices are an odd number of cache lines apart, and so in different cache sets.
MatrixStack scratch_like(Call& call, const MatrixStack& like) {
  constexpr int64_t kLine = kCacheLine / size_of(DType::f32);
  const int64_t row_stride = round_up(like.first.columns, kColumnGranule) + kColumnGranule + kLine;
  call.check().count("an adapter's padded width", row_stride);
  const int64_t stride = like.first.rows * row_stride | kLine;
  const Matrix all = scratch_matrix(call, DType::f32, like.count, stride);
  return {
      {all.data, DType::f32, like.first.rows, like.first.columns, row_stride}, like.count, stride};
}

/// As `copy`, but through squares in registers where it transposes into float32.
void copy_or_transpose(const Executor& serial, Matrix from, Matrix to) {
  if (!to.has_dense_rows()) {
    from = from.transposed();
    to = to.transposed();
  }
  if (to.dtype != DType::f32 || !to.has_dense_rows() || !from.transposed().has_dense_rows() ||
      std::min(to.rows, to.columns) < layouts::kTransposeTile) {
    return copy(serial, from, to);
  }
  launch(serial, kernels::transpose(serial.features(), from.dtype), from.transposed().buffer(),
         to.buffer());
}

/// At least the experts that are marked, or all if `is_used` is empty.
void copy_stack(const Executor& executor, const MatrixStack& from, const MatrixStack& to,
                std::span<const bool> is_used) {
  if (from.first.data == to.first.data || to.first.empty()) return;
  const Executor serial = executor.serial();
  // PEFT keeps `b` with the expert as its last axis, so that many experts share each cache line.
  const bool is_by_expert = from.stride != 1 && to.stride != 1;
  if (is_by_expert || std::ranges::count(is_used, false) > to.count * 3 / 4) {
    return executor.parallel(to.count, [&](int64_t expert, int) {
      if (is_used.empty() || is_used[expert])
        copy_or_transpose(serial, from.at(expert), to.at(expert));
    });
  }
  const Range all{0, to.first.columns};
  executor.parallel(divide_up(all.end, kColumnsAcross), [&](int64_t task, int) {
    const Range columns = all.from(task * kColumnsAcross, kColumnsAcross);
    for (int64_t row = 0; row < to.first.rows; ++row) {
      copy_or_transpose(serial, from.across(row).column_block(columns),
                        to.across(row).column_block(columns));
    }
  });
}

}  // namespace

MatrixStack MatrixStack::of(const ConstTensor& tensor) {
  const int64_t count = tensor.shape()[0];
  return {Matrix::of(tensor), count, count > 1 ? offset_of_entry(tensor, 1, 1) : 0};
}

Matrix MatrixStack::at(int64_t expert) const {
  Matrix matrix = first;
  matrix.data += expert * stride * size_of(first.dtype);
  return matrix;
}

Matrix MatrixStack::across(int64_t row) const {
  return {first.row(row).data, first.dtype, count, first.columns, stride, first.column_stride};
}

Factor Factor::of_a(Call& call, const ConstTensor& a, const std::optional<Tensor>& gradient) {
  const auto wanted = gradient ? std::optional(MatrixStack::of(*gradient)) : std::nullopt;
  return {call, MatrixStack::of(a), wanted, /*may_stay=*/true};
}

Factor Factor::of_b(Call& call, const ConstTensor& b, const std::optional<Tensor>& gradient) {
  const auto wanted =
      gradient ? std::optional(MatrixStack::of(*gradient).transposed()) : std::nullopt;
  return {call, MatrixStack::of(b).transposed(), wanted, /*may_stay=*/false};
}

Factor::Factor(Call& call, const MatrixStack& given, const std::optional<MatrixStack>& wanted,
               bool may_stay)
    : given_(given), values_(given), wanted_(wanted), gradient_(wanted) {
  if (may_stay && suits_kernels(given) && (!wanted || suits_kernels(*wanted))) return;
  values_ = scratch_like(call, given);
  if (wanted) gradient_ = values_;
}

void Factor::load(const Executor& executor, std::span<const bool> is_used) const {
  copy_stack(executor, given_, values_, is_used);
}

void Factor::store_gradient(const Executor& executor) const {
  if (gradient_ && wanted_) copy_stack(executor, *gradient_, *wanted_, {});
}

}  // namespace halmoe::internal::cpu
