#include "tests/reference/matmul.h"

#include <stdexcept>

namespace halmoe::reference {
namespace {

using Values = std::vector<double>;

/// An operand after its take.
struct Taken {
  Dims batch;
  std::vector<Values> matrices;

  /// With broadcasting.
  [[nodiscard]] const Values& at(const Dims& coordinates) const {
    Dims own;
    for (int axis = 0; axis < batch.size(); ++axis) {
      own.push_back(batch[axis] == 1 ? 0 : coordinates[coordinates.size() - batch.size() + axis]);
    }
    return matrices.at(position_of(own, batch));
  }
};

void list_matrices(const Array& operand, std::vector<Values>& matrices) {
  if (operand.rank() == 2) return matrices.push_back(operand.values());
  for (int64_t i = 0; i < operand.shape()[0]; ++i) list_matrices(operand.entry(i), matrices);
}

Taken take(const Array& operand, const std::optional<ConstTensor>& indices,
           const GatherMmOptions& options) {
  const std::span batch(operand.shape().begin(), operand.rank() - 2);
  std::vector<Values> all;
  list_matrices(operand, all);
  if (!indices) return {batch, all};
  const auto outer = batch.first(options.num_batch_axes);
  const auto indexed = batch.subspan(outer.size(), options.flat_indices ? batch.size() : 1);
  const auto inner = batch.subspan(outer.size() + indexed.size());
  Taken taken{.batch = outer};
  for (const int64_t size : indices->shape()) taken.batch.push_back(size);
  for (const int64_t size : inner) taken.batch.push_back(size);
  const Dims three_axes{count_of(outer), count_of(indexed), count_of(inner)};
  for (int64_t first = 0; first < three_axes[0]; ++first) {
    for (const double index : values_of(*indices)) {
      for (int64_t last = 0; last < three_axes[2]; ++last) {
        const Dims at{first, static_cast<int64_t>(index), last};
        taken.matrices.push_back(all[position_of(at, three_axes)]);
      }
    }
  }
  return taken;
}

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims shape = a;
  for (int axis = 0; axis < b.size(); ++axis) {
    int64_t& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) throw std::out_of_range("no broadcast");
  }
  return shape;
}

}  // namespace

Array gather_mm(const Array& lhs, const Array& rhs, const GatherMmOptions& options) {
  const Taken left = take(lhs, options.lhs_indices, options);
  const Taken right = take(rhs, options.rhs_indices, options);
  const Dims batch = broadcast(left.batch, right.batch);
  const int64_t rows = lhs.shape()[lhs.rank() - 2];
  const int64_t depth = lhs.shape()[lhs.rank() - 1];
  const int64_t columns = rhs.shape()[rhs.rank() - 1];
  if (rhs.shape()[rhs.rank() - 2] != depth) throw std::out_of_range("depths differ");
  const bool is_complex = part_type(lhs.dtype()) != lhs.dtype();
  Values out;
  for (int64_t product = 0; product < count_of(batch); ++product) {
    const Values& a = left.at(coordinates_of(product, batch));
    const Values& b = right.at(coordinates_of(product, batch));
    for (int64_t element = 0; element < rows * columns; ++element) {
      double real = 0;
      double imaginary = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t i = element / columns * depth + k;
        const int64_t j = k * columns + element % columns;
        real += is_complex ? a[2 * i] * b[2 * j] - a[2 * i + 1] * b[2 * j + 1] : a[i] * b[j];
        if (is_complex) imaginary += a[2 * i] * b[2 * j + 1] + a[2 * i + 1] * b[2 * j];
      }
      out.push_back(real);
      if (is_complex) out.push_back(imaginary);
    }
  }
  Dims shape = batch;
  shape.push_back(rows);
  shape.push_back(columns);
  return {is_complex ? DType::c128 : DType::f64, shape, out};
}

Array grouped_mm_wgrad(const Array& x, const Array& grad, const Array& offsets) {
  const Dims shape{offsets.size(), x.shape()[1], grad.shape()[1]};
  Values sums(count_of(shape), 0);
  for (int64_t group = 0, row = 0; group < shape[0]; ++group) {
    for (; static_cast<double>(row) < offsets[group]; ++row) {
      const Values right = grad.entry(row).values();
      auto sum = sums.begin() + group * shape[1] * shape[2];
      for (const double a : x.entry(row).values()) {
        for (const double b : right) *sum++ += a * b;
      }
    }
  }
  return {DType::f64, shape, sums};
}

}  // namespace halmoe::reference
