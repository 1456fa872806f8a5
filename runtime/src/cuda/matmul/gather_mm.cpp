// gather_mm on a device. Every matrix of an operand lies a whole number of some unit from its
// lowest one, so takes and broadcasts all reduce to one table of such numbers.

#include <numeric>

#include "kernels/cuda_mask_map.h"
#include "runtime/src/core/arguments/gather_mm_layout.h"
#include "runtime/src/core/indices.h"
#include "runtime/src/cuda/matmul/matmul.h"
#include "runtime/src/cuda/matmul/multiplier.h"
#include "runtime/src/cuda/matmul/vector_matmul.h"
#include "runtime/src/cuda/rows.h"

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
  Indices of_tile;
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

/// Where row r of the result reads row r / uses of a dense left operand, that number.
std::optional<int64_t> uses_of_rows(const GatheredOperand& left, const Dims& batch,
                                    int64_t height) {
  if (left.indices) return std::nullopt;
  int64_t uses = 1;
  int axis = batch.size() - 1;
  for (; axis >= 0 && left.strides[axis] == 0; --axis) uses *= batch[axis];
  const bool is_broadcast_only_there =
      element_count(leading_axes(left.tensor.shape())) * uses == element_count(batch) * height;
  return is_broadcast_only_there && (uses == 1 || height == 1) ? std::optional(uses) : std::nullopt;
}

/// Sorts the result's rows by their right matrix, for tiles.
void multiply_sorted(Queue& queue, const GatherMmLayout& layout, const Tensor& out) {
  const Matrix x = all_rows(queue, layout.lhs.tensor);
  const int64_t height = Matrix::of(out).rows;
  const int64_t tiles = element_count(layout.batch);
  // By row: the entry of its tile in `table`, times `scale`, plus its number in the tile if
  // `counts`.
  const auto by_row = [&](Indices table, int64_t limit, int64_t scale, bool counts) {
    return locate(queue, {.shape = {tiles, height},
                          .steps = {0, counts ? 1 : 0},
                          .indices = ConstTensor(table.data(), DType::i32, {tiles, height}, {1, 0}),
                          .index_step = scale,
                          .limit = limit});
  };
  const Located right = locate_matrices(queue, layout.rhs, layout.batch);
  const int64_t experts = right.matrices.count;
  Indices ids = height == 1 ? right.of_tile : by_row(right.of_tile, experts, 1, false);
  const std::optional<int64_t> uses = uses_of_rows(layout.lhs, layout.batch, height);
  Projection projection{.x = x, .uses = uses.value_or(1), .weights = right.matrices};
  if (!uses) {
    const Located left = locate_matrices(queue, layout.lhs, layout.batch);
    const Indices sources = by_row(left.of_tile, left.matrices.count, height, true);
    projection.x = scratch_matrix(queue, x.dtype, tiles * height, x.columns);
    gather_rows(queue, {x, sources}, projection.x);
    const auto masked = queue.scratch<int32_t>(tiles * height);
    queue.launch(kernels::cuda_mask_map(), buffer_of(ids), buffer_of(sources), buffer_of(masked));
    ids = masked;
  }
  Multiplier(Groups::of_ids(queue, ids, experts), x.dtype).product(projection, out);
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

  const ConstTensor weights = is_regular(given.rhs) ? rhs : as_dense(queue, rhs, rhs.dtype());
  const int64_t rows = tiles * Matrix::of(out).rows;
  const bool are_rows_countable =
      std::max(rows, element_count(leading_axes(lhs.shape()))) < (int64_t{1} << kDeviceSizeBits);
  const DType type = operand_type(queue, rows, Lattice(weights).count,
                                  are_rows_countable ? lhs.dtype() : DType::f32, {rhs.dtype()});
  const ConstTensor x = as_dense(queue, lhs, type);
  const GatherMmLayout layout(check, x, weights, options);
  if (type != DType::f32 || (are_rows_countable && suits_float_tiles(rows, Lattice(weights).count)))
    return multiply_sorted(queue, layout, out);
  const Located left = locate_matrices(queue, layout.lhs, layout.batch);
  const Located right = locate_matrices(queue, layout.rhs, layout.batch);
  const Products products{.x = left.matrices,
                          .entry_of_tile = left.of_tile,
                          .weights = right.matrices,
                          .expert_of_tile = right.of_tile};
  convert_rows(queue, multiply_by_vectors(queue, products), out);
}

}  // namespace halmoe::internal::cuda
