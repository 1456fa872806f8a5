#include "runtime/src/cuda/matmul/multiplier.h"

#include "runtime/src/cuda/matmul/vector_matmul.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {

using layouts::cuda::kTileLanes;

DType narrowest_for(DType x, std::optional<Precision> precision) {
  if (precision == Precision::float32) return DType::f32;
  return x == DType::f32 && precision ? DType::bf16 : x;
}

DType operand_type(const Queue& queue, int64_t rows, int64_t experts, DType narrowest,
                   std::initializer_list<DType> weights) {
  // Up to here the cache hides that vectors read an expert again for each row, and they need no
  // sort.
  constexpr int64_t kMostRows = 16;
  const bool is_large = experts > 0 && rows > std::max(experts, kMostRows);
  const bool pays = is_large && std::ranges::count(weights, narrowest) == std::ssize(weights) &&
                    queue.tensor_unit() != layouts::cuda::TensorUnit::none;
  return pays ? narrowest : DType::f32;
}

Matrix Multiplier::prepared(const Matrix& x) {
  if (uses_float_tiles()) float_tiles_of(groups);
  if (!uses_tiles()) return as_dense(groups.queue(), x, DType::f32);
  tiles_of(groups);
  return padded_rows(groups.queue(), x, type_, kTileLanes);
}

Matrix Multiplier::product(const Projection& projection, DType wanted) {
  Queue& queue = groups.queue();
  const int64_t columns = projection.weights.first.columns;
  if (groups.rows() == 0) return Matrix::dense(nullptr, DType::f32, 0, columns);
  if (uses_float_tiles() && !projection.weights.empty()) {
    const Matrix out = scratch_matrix(queue, DType::f32, groups.rows(), columns);
    multiply_by_float_tiles(groups, projection, out);
    return out;
  }
  if (!is_tiled(projection)) {
    return multiply_by_vectors(queue,
                               {.x = Stack::of_rows(as_dense(queue, projection.x, DType::f32)),
                                .tiles_per_entry = projection.uses,
                                .weights = projection.weights,
                                .expert_of_tile = groups.expert_of_row(),
                                .bias = projection.bias});
  }
  const Matrix out = scratch_matrix(queue, wanted == type_ ? type_ : DType::f32, groups.rows(),
                                    round_up(columns, kTileLanes));
  multiply_by_tiles(groups, projection, out);
  return out.column_block({0, columns});
}

Matrix Multiplier::product(const Projection& projection, const ConstTensor& out) {
  const std::optional<Matrix> rows = Matrix::of_all_rows(out);
  if (is_tiled(projection) && (out.dtype() == type_ || out.dtype() == DType::f32) && rows &&
      is_wide(*rows) && rows->columns % kTileLanes == 0 && rows->has_dense_rows()) {
    multiply_by_tiles(groups, projection, *rows);
    return *rows;
  }
  if (uses_float_tiles() && !projection.weights.empty() && out.dtype() == DType::f32 && rows &&
      rows->has_dense_rows()) {
    multiply_by_float_tiles(groups, projection, *rows);
    return *rows;
  }
  const Matrix sums = product(projection, out.dtype());
  convert_rows(groups.queue(), sums, out);
  return sums;
}

void Multiplier::wgrad(const GroupedRows& left, const GroupedRows& right, const Stack& out,
                       const std::optional<Matrix>& factor) {
  if (out.empty()) return;
  if (uses_tiles()) return wgrad_by_tiles(groups, type_, left, right, factor, out);
  if (uses_float_tiles()) return wgrad_by_float_tiles(groups, left, right, out);
  const auto in_order = [&](const GroupedRows& operand) {
    return operand.uses == 0 ? operand.rows : groups.in_order(operand.rows, operand.uses);
  };
  wgrad_by_vectors(groups.queue(), in_order(left), in_order(right), groups.sorted().ends, out);
}

void Multiplier::sum_rows(const GroupedRows& rows, const std::optional<Matrix>& weights,
                          const Matrix& out, const std::optional<Matrix>& factor) {
  const auto unweighted = [&] {
    const int64_t count = groups.rows();
    return GroupedRows{
        Matrix::dense(filled(groups.queue(), 1, 1, count).data, DType::f32, count, 1)};
  };
  wgrad(weights ? groups.grouped(weights->transposed()) : unweighted(), rows, Stack::of_rows(out),
        factor);
}

}  // namespace halmoe::internal::cuda
