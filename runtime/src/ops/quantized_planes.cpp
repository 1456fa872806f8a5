// The QuantizedTensors whose scales lie in arrays of their own.

#include <bit>

#include "runtime/src/core/arguments/formats.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("QuantizedTensor").anywhere();

void check_bytes(const char* name, const ConstTensor& tensor, const char* meaning,
                 DType dtype = DType::u8) {
  if (tensor.dtype() != dtype)
    kCheck.fail(ErrorKind::type, name, " is ", tensor.dtype(), ", but must be ", meaning);
  kCheck.view(name, tensor);
}

void check_matrices(const char* name, const ConstTensor& tensor) {
  kCheck.require(tensor.rank() >= 2, name, " has shape ", tensor.shape(),
                 ", but must have two axes or more");
  const Matrix matrix = Matrix::of(tensor);
  kCheck.require(
      matrix.empty() || (fits_kernel(matrix.row_stride) && fits_kernel(matrix.column_stride)), name,
      " has strides ", tensor.strides(), ", but its last two must be under 2^31");
}

int64_t last_axis(const Dims& shape) {
  return shape[shape.size() - 1];
}

Dims with_last_axis(Dims shape, int64_t size) {
  shape[shape.size() - 1] = size;
  return shape;
}

/// Codes, or zero points.
void check_levels(const char* name, const ConstTensor& tensor, QuantFormat format) {
  if (format == QuantFormat::int8) return check_bytes(name, tensor, "int8", DType::i8);
  check_bytes(name, tensor, format == QuantFormat::fp8 ? "the uint8 bits of e4m3fn" : "uint8");
}

/// Returns the shape of the weights.
Dims check_codes(const char* name, const ConstTensor& codes, QuantFormat format) {
  const int per_byte = 8 / layouts::format_of(format).codes.bits;
  check_levels(name, codes, format);
  check_matrices(name, codes);
  const Matrix rows = Matrix::of(codes);
  kCheck.require(element_count(codes.shape()) == 0 || rows.columns == 1 || rows.has_dense_rows(),
                 name, " has strides ", codes.strides(), ", but its rows must be contiguous");
  const Dims shape = with_last_axis(codes.shape(), rows.columns * per_byte);
  stored_shape(kCheck, "the weights have shape ", shape, format);
  return shape;
}

void check_scale_shape(const char* name, const ConstTensor& scales, const Dims& shape,
                       ScaleBlock block) {
  Dims expected = with_last_axis(shape, divide_up(last_axis(shape), block.columns));
  expected[shape.size() - 2] = divide_up(shape[shape.size() - 2], block.rows);
  kCheck.require(scales.shape() == expected, name, " has shape ", scales.shape(),
                 ", but weights of shape ", shape, " in blocks of ", block.rows, " x ",
                 block.columns, " need ", expected);
  check_matrices(name, scales);
}

/// The side of a block, if `count` scales along `size` weights allow no doubt about it.
int64_t implied_side(int64_t size, int64_t count, const Dims& shape, const Dims& scales) {
  if (count <= 1 || size == 0) return std::max<int64_t>(size, 1);
  const auto side =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(divide_up(size, count))));
  kCheck.require(divide_up(size, side) == count, "scales has shape ", scales,
                 ", which gives weights of shape ", shape,
                 " no blocks whose sides are powers of two: pass block");
  return side;
}

int64_t implied_group_size(const Dims& shape, const Dims& scales) {
  const int64_t depth = last_axis(shape);
  if (depth == 0) return 1;
  const int64_t groups = scales.empty() ? 0 : last_axis(scales);
  kCheck.require(groups > 0 && depth % groups == 0, "scales has shape ", scales,
                 ", but must be [..., N, K/g] for weights of shape ", shape,
                 ". If g does not divide K, pass group_size");
  return depth / groups;
}

/// gpt-oss keeps each scale's 16 bytes on an axis of their own.
ConstTensor with_blocks_joined(const ConstTensor& codes, const ConstTensor& scales) {
  if (codes.rank() < 3 || codes.rank() != scales.rank() + 1) return codes;
  check_bytes("codes", codes, "uint8");
  const Matrix row = Matrix::of(codes);
  const bool is_dense = row.column_stride == 1 && (row.rows == 1 || row.row_stride == 16);
  kCheck.require(row.columns == 16, "codes has shape ", codes.shape(),
                 ", but must be [..., N, K/2] or [..., N, K/32, 16]");
  kCheck.require(is_dense || element_count(codes.shape()) == 0, "codes has strides ",
                 codes.strides(), ", but its rows must be contiguous");
  const auto joined = [](const Dims& axes, int64_t last) {
    return with_last_axis(std::span(axes.begin(), axes.end() - 1), last);
  };
  return {codes.data(), DType::u8, joined(codes.shape(), row.rows * 16), joined(codes.strides(), 1),
          codes.device()};
}

}  // namespace

QuantizedTensor::QuantizedTensor(const ConstTensor& codes, QuantFormat format, const Dims& shape,
                                 const ConstTensor& scales, ScaleBlock block)
    : data_(codes), format_(format), shape_(shape), scales_(scales), block_(block) {
  check_scale_shape("scales", scales, shape, block);
}

QuantizedTensor QuantizedTensor::from_fp8(const ConstTensor& values, const ConstTensor& scales,
                                          std::optional<ScaleBlock> block) {
  const Dims shape = check_codes("values", values, QuantFormat::fp8);
  if (scales.dtype() == DType::u8) {
    kCheck.view("scales", scales);
  } else {
    kCheck.floats("scales", scales);
  }
  kCheck.require(scales.rank() == values.rank(), "scales has shape ", scales.shape(),
                 ", but must have as many axes as values, ", shape);
  const auto side = [&](int axis) {
    return implied_side(shape[axis], scales.shape()[axis], shape, scales.shape());
  };
  if (!block) block = {side(shape.size() - 2), side(shape.size() - 1)};
  kCheck.count("block[0]", block->rows, 1);
  kCheck.count("block[1]", block->columns, 1);
  return {values, QuantFormat::fp8, shape, scales, *block};
}

QuantizedTensor QuantizedTensor::from_mxfp4(const ConstTensor& codes, const ConstTensor& scales) {
  check_bytes("scales", scales, "the uint8 bits of e8m0");
  const ConstTensor rows = with_blocks_joined(codes, scales);
  return {
      rows, QuantFormat::mxfp4, check_codes("codes", rows, QuantFormat::mxfp4), scales, {1, 32}};
}

QuantizedTensor QuantizedTensor::from_nvfp4(const ConstTensor& codes, const ConstTensor& scales,
                                            const ConstTensor& global_scale) {
  const Dims shape = check_codes("codes", codes, QuantFormat::nvfp4);
  check_bytes("scales", scales, "the uint8 bits of e4m3fn");
  kCheck.floats("global_scale", global_scale);
  QuantizedTensor tensor(codes, QuantFormat::nvfp4, shape, scales, {1, 16});
  const Dims matrices = std::span(shape.begin(), shape.end() - 2);
  tensor.global_scale_ = global_scale;
  if (global_scale.shape() == matrices) return tensor;
  kCheck.require(element_count(global_scale.shape()) == 1, "global_scale has shape ",
                 global_scale.shape(), ", but must be ", matrices, " or a single number");
  const std::array<int64_t, kMaxRank> no_strides{};
  tensor.global_scale_ =
      ConstTensor(global_scale.data(), global_scale.dtype(), matrices,
                  std::span(no_strides).first(matrices.size()), global_scale.device());
  return tensor;
}

QuantizedTensor QuantizedTensor::from_integers(QuantFormat format, const ConstTensor& codes,
                                               const ConstTensor& scales,
                                               const std::optional<ConstTensor>& zeros,
                                               std::optional<int64_t> group_size) {
  const Dims shape = check_codes("codes", codes, format);
  kCheck.floats("scales", scales);
  const ScaleBlock block{1, group_size ? *group_size : implied_group_size(shape, scales.shape())};
  kCheck.count("group_size", block.columns, 1);
  QuantizedTensor tensor(codes, format, shape, scales, block);
  if (zeros) {
    check_levels("zeros", *zeros, format);
    check_scale_shape("zeros", *zeros, shape, block);
  }
  tensor.zeros_ = zeros;
  return tensor;
}

QuantizedTensor QuantizedTensor::from_int4(const ConstTensor& codes, const ConstTensor& scales,
                                           const std::optional<ConstTensor>& zeros,
                                           std::optional<int64_t> group_size) {
  return from_integers(QuantFormat::int4, codes, scales, zeros, group_size);
}

QuantizedTensor QuantizedTensor::from_int8(const ConstTensor& codes, const ConstTensor& scales,
                                           const std::optional<ConstTensor>& zeros,
                                           std::optional<int64_t> group_size) {
  return from_integers(QuantFormat::int8, codes, scales, zeros, group_size);
}

}  // namespace halmoe
