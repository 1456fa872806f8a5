// QuantizedTensor from Python to C++, and the operations on it.

#include <algorithm>
#include <array>

#include "layouts/block_layout.h"
#include "python/src/operation.h"

namespace halmoe::python {

QuantFormat Operation::format(nb::handle object) const {
  const std::string given = nb::isinstance<nb::str>(object) ? nb::str(object).c_str() : "";
  std::string names;
  for (int row = 0; row <= static_cast<int>(layouts::kLastFormat); ++row) {
    const std::string name(name_of(static_cast<QuantFormat>(row)));
    if (name == given) return static_cast<QuantFormat>(row);
    names += (names.empty() ? " '" : ", '") + name + "'";
  }
  fail(ErrorKind::value, "format",
       std::string("is ") + nb::repr(object).c_str() +
           (given.starts_with("tq")
                ? ", which is one of GGUF's ternary formats. halmoe reads neither: take a file in "
                  "another format, such as q2_k, or requantise this one"
                : ", but must be one of" + names));
}

QuantizedTensor Operation::quantized(const char* argument, nb::handle object) {
  const auto plane = [&](const char* name, const char* attribute) {
    owners_.push_back(object.attr(attribute));
    return tensor(name, nb::object(owners_.back()));
  };
  const QuantFormat kind = format(object.attr("_format"));
  const ConstTensor data = plane(argument, "_data");
  if (object.attr("_scales").is_none()) {
    const nb::tuple sizes(object.attr("_shape"));
    if (sizes.size() > kMaxRank) fail(ErrorKind::value, "shape", "has more than 16 axes");
    Dims shape;
    for (const nb::handle size : sizes) shape.push_back(integer("a size in shape", size));
    return {data, kind, shape};
  }

  const ConstTensor scales = plane("scales", "_scales");
  if (kind == QuantFormat::mxfp4) return QuantizedTensor::from_mxfp4(data, scales);
  if (kind == QuantFormat::nvfp4) {
    return QuantizedTensor::from_nvfp4(data, scales, plane("global_scale", "_global_scale"));
  }
  const nb::object block = object.attr("_scale_block");
  if (kind == QuantFormat::int4 || kind == QuantFormat::int8) {
    std::optional<ConstTensor> zeros;
    if (!object.attr("_zeros").is_none()) zeros = plane("zeros", "_zeros");
    std::optional<std::int64_t> group_size;
    if (!block.is_none()) group_size = integer("group_size", nb::object(block[1]));
    return (kind == QuantFormat::int4 ? QuantizedTensor::from_int4 : QuantizedTensor::from_int8)(
        data, scales, zeros, group_size);
  }
  if (block.is_none()) return QuantizedTensor::from_fp8(data, scales);
  const Dims sides = dims("block", block);
  if (sides.size() != 2) fail(ErrorKind::value, "block", "must be two sizes: rows, and columns");
  return QuantizedTensor::from_fp8(data, scales, ScaleBlock{sides[0], sides[1]});
}

namespace {

/// The shapes of the values, of the rows of bytes, and of a block of `scales`. It throws unless the
/// arrays fit their format and each other.
nb::tuple check_quantized(nb::handle object, const char* data_name) {
  Operation op("QuantizedTensor");
  const QuantizedTensor w = op.quantized(data_name, object);
  const auto [rows, columns] = w.scale_block();
  return nb::make_tuple(nb::tuple(list_of(w.shape())), nb::tuple(list_of(w.data().shape())),
                        nb::make_tuple(rows, columns));
}

/// An empty result stands in where there is none, so that the error is quantize's own.
Dims or_empty(Dims (*shape_for)(const Dims&, QuantFormat), const Dims& shape, QuantFormat format) {
  try {
    return shape_for(shape, format);
  } catch (const Error&) {
    return {0};
  }
}

/// The bytes, the scales if they lie apart, and the shape of `w`.
nb::tuple run_quantize(nb::handle w_object, nb::handle format_object) {
  Operation op("quantize");
  const ConstTensor w = op.tensor("w", w_object);
  const QuantFormat format = op.format(format_object);
  const auto output = [&](DType dtype, const auto& shape_for) {
    return op.output(nb::none(), w_object, dtype, or_empty(shape_for, w.shape(), format));
  };
  const Output out = output(DType::u8, quantized_shape);
  if (format != QuantFormat::fp8) {
    op.run([&](Context& c) { quantize(c, w, format, out.view); });
    return nb::make_tuple(out.array, nb::none(), list_of(w.shape()));
  }
  const Output scales = output(DType::f32, quantized_scales_shape);
  op.run([&](Context& c) { quantize(c, w, format, out.view, scales.view); });
  return nb::make_tuple(out.array, scales.array, list_of(w.shape()));
}

nb::object run_dequantize(nb::handle blocks) {
  Operation op("dequantize");
  const QuantizedTensor w = op.quantized("data", blocks);
  const Output out = op.output(nb::none(), blocks.attr("data"), DType::f32, w.shape());
  op.run([&](Context& c) { dequantize(c, w, out.view); });
  return out.array;
}

const Bindings kBindings([](nb::module_& module) {
  // The package's QuantizedTensor derives from this, which makes it quick to recognise.
  nb::class_<QuantizedBase>(module, "QuantizedBase").def(nb::init<>());
  define<&check_quantized>(module, "check_quantized");
  define<&run_quantize>(module, "quantize");
  define<&run_dequantize>(module, "dequantize");
});

}  // namespace
}  // namespace halmoe::python
