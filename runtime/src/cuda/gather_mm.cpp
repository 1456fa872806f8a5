// gather_mm on a device. Every matrix of an operand lies a whole number of some unit from its
// lowest one, so takes and broadcasts all reduce to one table of such numbers.

#include <numeric>

#include "runtime/src/core/arguments/gather_mm_layout.h"
#include "runtime/src/core/indices.h"
#include "runtime/src/cuda/matmul.h"

namespace halmoe::internal::cuda {
namespace {

struct Lattice {
  int64_t unit = 0;    ///< In elements; 0 if every matrix is the same one.
  int64_t lowest = 0;  ///< In units, from the matrix at the origin.
  int64_t count = 1;

  explicit Lattice(const ConstTensor& tensor) {
    const int batch_rank = tensor.rank() - 2;
    for (int axis = 0; axis < batch_rank; ++axis) {
      if (tensor.shape()[axis] > 1) unit = std::gcd(unit, tensor.strides()[axis]);
    }
    for (int axis = 0; axis < batch_rank; ++axis) {
      const int64_t last = in_units((tensor.shape()[axis] - 1) * tensor.strides()[axis]);
      lowest += std::min<int64_t>(last, 0);
      count += std::abs(last);
    }
  }

  [[nodiscard]] int64_t in_units(int64_t offset) const { return unit == 0 ? 0 : offset / unit; }
};

/// Whether tables can name its matrices where they lie.
bool is_regular(const GatheredOperand& operand) {
  const Lattice lattice(operand.tensor);
  const ConstTensor& tensor = operand.tensor;
  // An index must move by one stride, however many axes it counts through.
  int64_t expected = operand.entries() > 1 ? operand.offset_of(1) : 0;
  for (auto axis = static_cast<int>(operand.indexed_axes.end) - 1;
       axis >= operand.indexed_axes.begin; --axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != expected) return false;
    expected *= tensor.shape()[axis];
  }
  return fits_kernel(lattice.unit) && lattice.count <= kMaxExtent;
}

struct Located {
  Stack matrices;
  std::span<const int32_t> of_tile;
};

Located locate_matrices(Queue& queue, const GatheredOperand& operand, const Dims& batch) {
  const Lattice lattice(operand.tensor);
  queue.check().count("the number of matrices", std::max(operand.entries(), lattice.count / 2));
  Places places{.shape = batch, .first = -lattice.lowest};
  for (const int64_t stride : operand.strides) places.steps.push_back(lattice.in_units(stride));
  if (operand.indices) {
    const ConstTensor& given = *operand.indices;
    places.limit = operand.entries();
    places.index_step = places.limit > 1 ? lattice.in_units(operand.offset_of(1)) : 0;
    places.indices = is_dense(given)
                         ? ConstTensor(given.data(), given.dtype(), batch, operand.index_strides)
                         : ConstTensor(flat_indices(queue, given, places.limit).data(), DType::i32,
                                       batch, operand.index_strides);
  }
  return {{Matrix::of(operand.tensor, lattice.lowest * lattice.unit), lattice.count, lattice.unit},
          locate(queue, places)};
}

}  // namespace

void gather_mm(Call& call, const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
               const GatherMmOptions& options) {
  const Checker& check = call.check();
  check.floats("lhs", lhs);
  Queue queue(call);
  const GatherMmLayout given(check, lhs, rhs, options);
  for (const GatheredOperand* operand : {&given.lhs, &given.rhs}) {
    if (operand->indices && queue.checks_indices()) {
      operand->for_each_index(check, queue.read_back(*operand->indices), [](int64_t, int64_t) {});
    }
  }
  const auto is_empty = [](const ConstTensor& t) { return element_count(t.shape()) == 0; };
  if (is_empty(out) || is_empty(lhs) || is_empty(rhs)) return fill_with_zeros(queue, out);
  const int64_t tiles = element_count(given.batch);
  check.count("the number of products", tiles);

  const ConstTensor x = as_dense(queue, lhs, DType::f32);
  const ConstTensor weights = is_regular(given.rhs) ? rhs : as_dense(queue, rhs, rhs.dtype());
  const GatherMmLayout layout(check, x, weights, options);
  const Located left = locate_matrices(queue, layout.lhs, layout.batch);
  const Located right = locate_matrices(queue, layout.rhs, layout.batch);
  const Matrix result = Matrix::of(out);
  const Matrix sums = scratch_products(queue, tiles * result.rows, result.columns);
  multiply(queue,
           {.x = left.matrices,
            .entry_of_tile = left.of_tile,
            .weights = right.matrices,
            .expert_of_tile = right.of_tile},
           sums);
  Dims padded = out.shape();
  padded[out.rank() - 1] = sums.row_stride;
  const ConstTensor all(sums.data, DType::f32, padded);
  convert(queue, {sums.data, DType::f32, out.shape(), all.strides()}, out);
}

}  // namespace halmoe::internal::cuda
