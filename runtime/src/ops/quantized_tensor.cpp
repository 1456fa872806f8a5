#include <array>

#include "runtime/src/core/arguments/formats.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("QuantizedTensor");

ConstTensor as_rows(const ConstTensor& data, QuantFormat format, const Dims& shape) {
  const Dims rows = stored_shape(kCheck, "shape is ", shape, format);
  if (data.dtype() != DType::u8) {
    kCheck.fail(ErrorKind::type, "data is ", data.dtype(), ", but must be uint8");
  }
  kCheck.require(std::ranges::none_of(data.shape(), [](int64_t size) { return size < 0; }) &&
                     element_count(data.shape()) == element_count(rows),
                 "data has shape ", data.shape(), ", but ", name_of(format), " of shape ", shape,
                 " takes ", element_count(rows), " bytes, as ", rows);
  const bool keeps_strides = data.shape() == rows;
  const ConstTensor view =
      keeps_strides ? data : ConstTensor(data.data(), DType::u8, rows, {}, data.device());
  kCheck.view("data", view);
  if (element_count(rows) == 0) {
    kCheck.view("data", data);  // With no bytes, their count has not bounded its axes.
    return view;
  }
  kCheck.require(keeps_strides ? Matrix::of(view).has_dense_rows() : is_dense(data),
                 "data has shape ", data.shape(), " and strides ", data.strides(),
                 ", but must be contiguous, or ", rows,
                 " with contiguous rows less than 2^31 bytes apart");
  return view;
}

}  // namespace

Dims internal::stored_shape(const Checker& check, const char* subject, const Dims& shape,
                            QuantFormat format) {
  check.require(format <= QuantFormat::q6_k, "format is unknown");
  const layouts::BlockLayout layout = layouts::layout_of(format);
  for (const int64_t size : shape) {
    check.require(size >= 0 && size <= kMaxExtent, subject, shape,
                  ", but each axis must be in [0, 2^31)");
  }
  const int last = shape.size() - 1;
  check.require(last >= 0 && shape[last] % layout.values == 0, subject, shape, ", but ",
                name_of(format), " needs a last axis that is a multiple of ", layout.values);
  Dims rows = shape;
  rows[last] = shape[last] / layout.values * layout.bytes();
  check.count("the number of bytes in a row", rows[last]);
  return rows;
}

std::string_view name_of(QuantFormat format) {
  constexpr std::array<std::string_view, 6> kNames{"q8_0", "q4_0", "mxfp4", "q4_k", "q5_k", "q6_k"};
  const auto position = static_cast<std::size_t>(format);
  return position < kNames.size() ? kNames[position] : "unknown";
}

Dims quantized_shape(const Dims& shape, QuantFormat format) {
  return stored_shape(Checker("quantized_shape"), "shape is ", shape, format);
}

QuantizedTensor::QuantizedTensor(const ConstTensor& data, QuantFormat format, const Dims& shape)
    : data_(as_rows(data, format, shape)), format_(format), shape_(shape) {}

}  // namespace halmoe
