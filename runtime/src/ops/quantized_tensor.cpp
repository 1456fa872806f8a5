#include "runtime/src/core/arguments/formats.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("QuantizedTensor").anywhere();

ConstTensor as_rows(const ConstTensor& data, QuantFormat format, const Dims& shape) {
  const Dims rows = stored_shape(kCheck, "shape is ", shape, format);
  kCheck.require(layouts::has_blocks(layouts::encoding_of(format)), "format is ", name_of(format),
                 ", whose scales lie apart: use from_", name_of(format));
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

ConstTensor entry_of(const ConstTensor& tensor, int64_t index) {
  const auto rest = [](const Dims& axes) { return Dims(std::span(axes.begin() + 1, axes.end())); };
  const int64_t offset = element_count(tensor.shape()) == 0 ? 0 : index * tensor.strides()[0];
  return {static_cast<const std::byte*>(tensor.data()) + offset * size_of(tensor.dtype()),
          tensor.dtype(), rest(tensor.shape()), rest(tensor.strides()), tensor.device()};
}

}  // namespace

Dims internal::stored_shape(const Checker& check, const char* subject, const Dims& shape,
                            QuantFormat format) {
  check.require(format <= layouts::kLastFormat, "format is unknown");
  const layouts::Format& layout = layouts::format_of(format);
  for (const int64_t size : shape) {
    check.require(size >= 0 && size <= kMaxExtent, subject, shape,
                  ", but each axis must be in [0, 2^31)");
  }
  const int last = shape.size() - 1;
  check.require(last >= 0 && shape[last] % layout.block_values == 0, subject, shape, ", but ",
                name_of(format), " needs a last axis that is a multiple of ", layout.block_values);
  Dims rows = shape;
  rows[last] = shape[last] / layout.block_values * layout.block_bytes;
  check.count("the number of bytes in a row", rows[last]);
  return rows;
}

std::string_view name_of(QuantFormat format) {
  return format <= layouts::kLastFormat ? layouts::format_of(format).name : "unknown";
}

Dims quantized_shape(const Dims& shape, QuantFormat format) {
  return stored_shape(Checker("quantized_shape"), "shape is ", shape, format);
}

QuantizedTensor::QuantizedTensor(const ConstTensor& data, QuantFormat format, const Dims& shape)
    : data_(as_rows(data, format, shape)), format_(format), shape_(shape) {}

QuantizedTensor QuantizedTensor::operator[](int64_t index) const {
  kCheck.require(shape_.size() > (scales_ ? 2 : 1), "shape is ", shape_,
                 ", which has no axis to index before its ", scales_ ? "matrices" : "rows");
  if (index < 0 || index >= shape_[0])
    kCheck.fail(ErrorKind::index, "index is ", index, ", but must be in [0, ", shape_[0], ")");
  QuantizedTensor entry = *this;
  entry.shape_ = std::span(shape_.begin() + 1, shape_.end());
  entry.data_ = entry_of(data_, index);
  for (std::optional<ConstTensor>* plane : {&entry.scales_, &entry.zeros_, &entry.global_scale_}) {
    if (*plane) *plane = entry_of(**plane, index);
  }
  return entry;
}

}  // namespace halmoe
