#include "runtime/src/cuda/tensors.h"

#include "kernels/cuda_convert_box.h"
#include "kernels/cuda_locate.h"
#include "layouts/cuda_sizes.h"
#include "runtime/src/cuda/matmul/boxes.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kAbsent;
using layouts::cuda::kVectorBytes;

bool is_aligned(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % kVectorBytes == 0;
}

Dims zeros_like(const Dims& shape) {
  Dims zeros;
  while (zeros.size() < shape.size()) zeros.push_back(0);
  return zeros;
}

const std::byte* element_at(const ConstTensor& tensor, int64_t offset) {
  return static_cast<const std::byte*>(tensor.data()) + offset * size_of(tensor.dtype());
}

/// The axis from an element's low 16 bits to its high ones, which in half precision are the same.
Axis half_axis(DType dtype) {
  return {2, size_of(dtype) / 2 - 1};
}

void convert_boxes(const Queue& queue, const ConstTensor& from, int from_type,
                   const ConstTensor& to) {
  const DType to_type = to.dtype() == DType::i32 ? DType::f32 : to.dtype();
  const int scale = size_of(from.dtype()) / 2;
  for_each_box<2>(to.shape(), {from.strides(), to.strides()}, [&](const Box<2>& box) {
    queue.launch(kernels::cuda_convert_box(to_type),
                 Buffer(element_at(from, box.offsets[0]), DType::u16,
                        {half_axis(from.dtype()), box.axis(0, 0, scale), box.axis(0, 1, scale),
                         box.axis(0, 2, scale)}),
                 from_type,
                 Buffer(element_at(to, box.offsets[1]), to_type,
                        {box.axis(1, 0), box.axis(1, 1), box.axis(1, 2)}));
  });
}

}  // namespace

Stack Stack::of(const ConstTensor& tensor) {
  if (tensor.rank() < 3) return {Matrix::of(tensor)};
  const bool has_stride = tensor.shape()[0] > 1 && element_count(tensor.shape()) > 0;
  return {Matrix::of(tensor), tensor.shape()[0], has_stride ? tensor.strides()[0] : 0};
}

Buffer<3> Stack::buffer() const {
  return {first.data,
          first.dtype,
          {{first.columns, first.column_stride}, {first.rows, first.row_stride}, {count, stride}}};
}

bool is_wide(const Stack& stack) {
  return is_wide(stack.first) && stack.stride * size_of(stack.first.dtype) % kVectorBytes == 0;
}

bool is_wide(const Matrix& matrix) {
  const int lanes = kVectorBytes / size_of(matrix.dtype);
  return !matrix.empty() && is_aligned(matrix.data) && matrix.column_stride == 1 &&
         matrix.columns % lanes == 0 && (matrix.rows == 1 || matrix.row_stride % lanes == 0);
}

Buffer<2> words_of(const Matrix& rows) {
  const int per_word = 4 / size_of(rows.dtype);
  return {
      rows.data, DType::u32, {{rows.columns / per_word}, {rows.rows, rows.row_stride / per_word}}};
}

Buffer<3> words_of(const Stack& stack) {
  const Matrix& rows = stack.first;
  const int per_word = 4 / size_of(rows.dtype);
  return {rows.data,
          DType::u32,
          {{rows.columns / per_word},
           {rows.rows, rows.row_stride / per_word},
           {stack.count, stack.stride / per_word}}};
}

ConstTensor tensor_of(const Matrix& matrix) {
  return {matrix.data,
          matrix.dtype,
          {matrix.rows, matrix.columns},
          {matrix.row_stride, matrix.column_stride}};
}

ConstTensor tensor_of(const Stack& stack) {
  const Matrix& first = stack.first;
  return {first.data,
          first.dtype,
          {stack.count, first.rows, first.columns},
          {stack.stride, first.row_stride, first.column_stride}};
}

Matrix all_rows(Queue& queue, const ConstTensor& source) {
  const std::optional<Matrix> rows = Matrix::of_all_rows(source);
  if (rows && std::abs(rows->row_stride) >> kDeviceSizeBits == 0) return *rows;
  const Tensor copy = scratch_tensor(queue, source.dtype(), source.shape());
  convert(queue, source, copy);
  return Matrix::dense(copy.data(), copy.dtype(), element_count(leading_axes(copy.shape())),
                       copy.shape()[copy.rank() - 1]);
}

void convert_rows(const Queue& queue, const Matrix& from, const ConstTensor& to) {
  Dims strides = to.shape();
  strides[to.rank() - 1] = from.column_stride;
  int64_t stride = from.row_stride;
  for (int axis = to.rank() - 2; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= to.shape()[axis];
  }
  convert(queue, {from.data, from.dtype, to.shape(), strides}, to);
}

Tensor scratch_tensor(Queue& queue, DType dtype, const Dims& shape) {
  const int64_t bytes = saturating_product(element_count(shape), size_of(dtype));
  return {queue.scratch(bytes).data(), dtype, shape, {}, queue.check().device()};
}

void convert(const Queue& queue, const ConstTensor& from, const ConstTensor& to) {
  const DType from_type = from.dtype() == DType::i32 ? DType::f32 : from.dtype();
  convert_boxes(queue, from, static_cast<int>(from_type), to);
}

void fill_with_zeros(const Queue& queue, const ConstTensor& out) {
  convert_boxes(queue, {out.data(), out.dtype(), out.shape(), zeros_like(out.shape())}, kAbsent,
                out);
}

ConstTensor as_dense(Queue& queue, const ConstTensor& source, DType dtype) {
  if (source.dtype() == dtype && is_dense(source) && is_aligned(source.data())) {
    return {source.data(), dtype, source.shape(), {}, source.device()};
  }
  const Tensor copy = scratch_tensor(queue, dtype, source.shape());
  convert(queue, source, copy);
  return copy;
}

Matrix padded_rows(Queue& queue, const Matrix& source, DType dtype, int64_t granule) {
  const int64_t columns = round_up(source.columns, granule);
  if (source.dtype == dtype && source.columns == columns && is_wide(source)) return source;
  const Matrix copy = scratch_matrix(queue, dtype, source.rows, columns);
  fill_with_zeros(queue, tensor_of(copy.column_block({source.columns, columns})));
  convert(queue, tensor_of(source), tensor_of(copy.column_block({0, source.columns})));
  return copy;
}

AnyFloats any_floats(const std::optional<Matrix>& matrix, const void* readable) {
  if (!matrix || matrix->empty()) {
    return {{readable, DType::u16, {{2, 0}, {1, 0}, {1, 0}}}, kAbsent};
  }
  const int scale = size_of(matrix->dtype) / 2;
  return {{matrix->data,
           DType::u16,
           {half_axis(matrix->dtype),
            {matrix->columns, matrix->column_stride * scale},
            {matrix->rows, matrix->row_stride * scale}}},
          static_cast<int>(matrix->dtype)};
}

FlatWeights flat_weights(const std::optional<Matrix>& weights, const void* readable) {
  if (!weights || weights->empty()) return {{readable, DType::u16, {{2, 0}, {1, 0}}}, kAbsent};
  const Axis along{weights->columns, weights->column_stride * size_of(weights->dtype) / 2};
  return {{weights->data, DType::u16, {half_axis(weights->dtype), along}},
          static_cast<int>(weights->dtype)};
}

Matrix as_row(Queue& queue, const ConstTensor& source) {
  if (source.rank() == 1) return Matrix::of(source);
  const ConstTensor dense = is_dense(source) ? source : as_dense(queue, source, DType::f32);
  return Matrix::dense(dense.data(), dense.dtype(), 1, element_count(dense.shape()));
}

Indices locate(Queue& queue, const Places& places) {
  const Dims& shape = places.shape;
  const Tensor out = scratch_tensor(queue, DType::i32, shape);
  const Dims zeros = zeros_like(shape);
  const ConstTensor indices =
      places.indices.value_or(ConstTensor(out.data(), DType::i32, shape, zeros));
  const int bytes = size_of(indices.dtype());
  // The kernel reads indices as unsigned, so a narrow negative one must fall past the limit.
  int64_t limit = places.indices ? places.limit : -1;
  if (indices.dtype() == DType::i8 || indices.dtype() == DType::i16) {
    limit = std::min(limit, int64_t{1} << (8 * bytes - 1));
  }
  const Dims& steps = places.steps.empty() ? zeros : places.steps;
  for_each_box<3>(shape, {indices.strides(), steps, out.strides()}, [&](const Box<3>& box) {
    queue.launch(kernels::cuda_locate(bytes),
                 Buffer(element_at(indices, box.offsets[0]), indices.dtype(),
                        {box.axis(0, 0), box.axis(0, 1), box.axis(0, 2)}),
                 limit, places.index_step, places.first + box.offsets[1], box.strides[1][0],
                 box.strides[1][1], box.strides[1][2],
                 Buffer(element_at(out, box.offsets[2]), DType::i32,
                        {box.axis(2, 0), box.axis(2, 1), box.axis(2, 2)}));
  });
  return {static_cast<const int32_t*>(out.data()), static_cast<std::size_t>(element_count(shape))};
}

Indices flat_indices(Queue& queue, const ConstTensor& indices, int64_t limit) {
  if (indices.dtype() != DType::i32 || !is_dense(indices)) {
    return locate(queue, {.shape = indices.shape(), .indices = indices, .limit = limit});
  }
  return {static_cast<const int32_t*>(indices.data()),
          static_cast<std::size_t>(element_count(indices.shape()))};
}

}  // namespace halmoe::internal::cuda
