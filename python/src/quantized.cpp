#include "python/src/operation.h"
#include "runtime/src/core/arithmetic.h"

namespace halmoe::python {
namespace {

/// The number of bytes. It throws unless the blocks fit their format and shape.
std::int64_t check_blocks(nb::handle blocks) {
  Operation op("QuantizedTensor");
  const Dims rows = op.quantized("data", blocks).data().shape();
  return internal::element_count(rows);
}

/// The blocks, and the shape of `w`.
nb::tuple run_quantize(nb::handle w_object, nb::handle format_object) {
  Operation op("quantize");
  const ConstTensor w = op.tensor("w", w_object);
  const QuantFormat format = op.format(format_object);
  // An empty result stands in where there is none, so that the error is quantize's own.
  Dims shape;
  try {
    shape = quantized_shape(w.shape(), format);
  } catch (const Error&) {
    shape = {0};
  }
  const Output out = op.output(nb::none(), w_object, DType::u8, shape);
  op.run([&](Context& c) { quantize(c, w, format, out.view); });
  return nb::make_tuple(out.array, list_of(w.shape()));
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
  define<&check_blocks>(module, "check_blocks");
  define<&run_quantize>(module, "quantize");
  define<&run_dequantize>(module, "dequantize");
});

}  // namespace
}  // namespace halmoe::python
