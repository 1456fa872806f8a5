#include "runtime/src/core/arguments/quantized_matrix.h"

namespace halmoe::internal {

QuantizedMatrix QuantizedMatrix::of(const QuantizedTensor& tensor, int64_t index) {
  const int axes = tensor.shape().size() - 2;
  const auto matrix_of = [&](const ConstTensor& all) {
    return Matrix::of(all, offset_of_entry(all, axes, index));
  };
  QuantizedMatrix matrix{matrix_of(tensor.data()), tensor.format(), tensor.shape()[axes + 1], {}};
  matrix.bytes.dtype = DType::u8;
  if (!tensor.scales()) return matrix;

  ScalesApart& apart = matrix.apart.emplace();
  apart.scales = matrix_of(*tensor.scales());
  apart.block = tensor.scale_block();
  apart.has_zeros = tensor.zeros().has_value();
  apart.has_global_scale = tensor.global_scale().has_value();
  static constexpr std::uint8_t kMiddleCode = 8;
  apart.zeros = Matrix::dense(&kMiddleCode, DType::u8, apart.scales.rows, apart.scales.columns);
  apart.zeros.row_stride = apart.zeros.column_stride = 0;
  if (tensor.format() == QuantFormat::int8)
    apart.zeros = Matrix::zeros(DType::i8, apart.scales.rows, apart.scales.columns);
  if (tensor.zeros()) apart.zeros = matrix_of(*tensor.zeros());
  apart.global_scale = Matrix::ones(1, 1);
  if (const auto& global = tensor.global_scale()) {
    apart.global_scale = Matrix::dense(global->data(), global->dtype(), 1, 1);
    apart.global_scale.data += offset_of_entry(*global, axes, index) * size_of(global->dtype());
  }
  return matrix;
}

QuantizedMatrix QuantizedMatrix::block(Range rows, Range depth) const {
  const layouts::Format& layout = layouts::format_of(format);
  const auto bytes_before = [&](int64_t value) {
    return apart ? value * layout.codes.bits / 8 : value / layout.block_values * layout.block_bytes;
  };
  QuantizedMatrix part = *this;
  part.bytes = bytes.block(rows, {bytes_before(depth.begin), bytes_before(depth.end)});
  part.values = depth.size();
  if (part.apart) {
    part.apart->first_row += rows.begin;
    part.apart->first_value += depth.begin;
  }
  return part;
}

void check_planes(const Checker& check, Name name, const QuantizedTensor& weights) {
  check.located(name, weights.device());
  // The QuantizedTensor has checked the host's limits.
  if (check.is_cuda()) check.view(name, weights.data());
  for (const auto* plane : {&weights.scales(), &weights.zeros(), &weights.global_scale()}) {
    if (!*plane) continue;
    const Device device = (*plane)->device();
    check.require(check.is_cuda() ? device == check.device() : device.type == DeviceType::cpu, name,
                  " has its codes on ", check.device(), ", but scales or zeros on ", device);
    if (check.is_cuda()) check.view(name, **plane);
  }
}

void check_apart(const Checker& check, Name out_name, const ConstTensor& out, Name name,
                 const QuantizedTensor& weights) {
  check.apart(out_name, out, {name, weights.data()});
  for (const auto* plane : {&weights.scales(), &weights.zeros(), &weights.global_scale()})
    check.apart(out_name, out, {name, *plane});
}

}  // namespace halmoe::internal
