#include "runtime/src/core/arguments/gather_mm_layout.h"

namespace halmoe::internal {
namespace {

constexpr int kMaxBatchRank = kMaxRank - 2;

int64_t from_end(const Dims& dims, int count) {
  return dims[dims.size() - count];
}

void check_dtypes(const Checker& check, DType lhs, DType rhs) {
  if (!is_half(lhs) && lhs != DType::f32 && lhs != DType::f64 && !is_complex(lhs)) {
    check.fail(ErrorKind::type, "lhs is ", lhs, ", but must be of a float or complex type");
  }
  if (rhs != lhs && (lhs != DType::f32 || !is_half(rhs))) {
    check.fail(ErrorKind::type, "rhs is ", rhs, ", but must be ", lhs, " as lhs is",
               lhs == DType::f32 ? ", or half precision" : "");
  }
}

/// Returns the operand's batch shape after its take, and sets its strides along that.
Dims take(const Checker& check, GatheredOperand& operand, const GatherMmOptions& options) {
  const ConstTensor& tensor = operand.tensor;
  check.view(operand.name, tensor);
  const int64_t least_rank = operand.indices ? options.num_batch_axes + 3 : 2;
  check.require(tensor.rank() >= least_rank, operand.name, " has shape ", tensor.shape(),
                ", but needs at least ", least_rank, " axes",
                operand.indices ? ": num_batch_axes, one to index, and a matrix" : "");
  const int batch_rank = tensor.rank() - 2;
  Dims shape;
  const auto add_axis = [&](int64_t size, int64_t stride, int64_t index_stride) {
    check.require(shape.size() < kMaxBatchRank, "the result would have more than ", kMaxRank,
                  " axes");
    shape.push_back(size);
    operand.strides.push_back(size > 1 ? stride : 0);
    operand.index_strides.push_back(size > 1 ? index_stride : 0);
  };
  if (operand.indices) {
    check.integers(operand.indices_name, *operand.indices);
    operand.indexed_axes = {options.num_batch_axes,
                            options.flat_indices ? batch_rank : options.num_batch_axes + 1};
  }
  for (int axis = 0; axis < batch_rank; ++axis) {
    if (axis < operand.indexed_axes.begin || axis >= operand.indexed_axes.end) {
      add_axis(tensor.shape()[axis], tensor.strides()[axis], 0);
    } else if (axis == operand.indexed_axes.begin && operand.indices) {
      const ConstTensor dense(nullptr, DType::i64, operand.indices->shape());
      for (int i = 0; i < dense.rank(); ++i) add_axis(dense.shape()[i], 0, dense.strides()[i]);
    }
  }
  return shape;
}

Dims padded_in_front(const Dims& dims, int rank, int64_t filler) {
  Dims padded;
  while (padded.size() + dims.size() < rank) padded.push_back(filler);
  for (const int64_t value : dims) padded.push_back(value);
  return padded;
}

}  // namespace

int64_t GatheredOperand::entries() const {
  return element_count(std::span(tensor.shape().begin() + indexed_axes.begin, indexed_axes.size()));
}

int64_t GatheredOperand::offset_of(int64_t index) const {
  if (element_count(tensor.shape()) == 0) return 0;
  int64_t offset = 0;
  for (auto axis = static_cast<int>(indexed_axes.end) - 1; axis >= indexed_axes.begin; --axis) {
    offset += index % tensor.shape()[axis] * tensor.strides()[axis];
    index /= tensor.shape()[axis];
  }
  return offset;
}

GatherMmLayout::GatherMmLayout(const Checker& check, const ConstTensor& left,
                               const ConstTensor& right, const GatherMmOptions& options)
    : lhs{"lhs", "lhs_indices", left, options.lhs_indices},
      rhs{"rhs", "rhs_indices", right, options.rhs_indices} {
  check_dtypes(check, left.dtype(), right.dtype());
  check.count("num_batch_axes", options.num_batch_axes);
  check.require(!options.flat_indices || options.num_batch_axes == 0, "num_batch_axes is ",
                options.num_batch_axes, ", but flat_indices needs 0");
  const Dims left_batch = take(check, lhs, options);
  const Dims right_batch = take(check, rhs, options);
  check.require(from_end(left.shape(), 1) == from_end(right.shape(), 2), "lhs has shape ",
                left.shape(), " and rhs ", right.shape(), ", but they must be [..., M, K] and ",
                "[..., K, N]");

  const int rank = std::max(left_batch.size(), right_batch.size());
  batch = padded_in_front(left_batch, rank, 1);
  const Dims other = padded_in_front(right_batch, rank, 1);
  for (int axis = 0; axis < rank; ++axis) {
    if (batch[axis] == 1) batch[axis] = other[axis];
    check.require(other[axis] == 1 || other[axis] == batch[axis], "after indexing, the batch axes ",
                  left_batch, " of lhs and ", right_batch, " of rhs do not broadcast");
  }
  for (GatheredOperand* operand : {&lhs, &rhs}) {
    operand->strides = padded_in_front(operand->strides, rank, 0);
    operand->index_strides = padded_in_front(operand->index_strides, rank, 0);
    // An empty tensor's strides are not checked, and nothing of it is read.
    if (element_count(operand->tensor.shape()) == 0)
      operand->strides = padded_in_front({}, rank, 0);
  }
}

Dims GatherMmLayout::result_shape() const {
  Dims shape = batch;
  shape.push_back(from_end(lhs.tensor.shape(), 2));
  shape.push_back(from_end(rhs.tensor.shape(), 1));
  return shape;
}

}  // namespace halmoe::internal
