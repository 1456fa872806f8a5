#include "runtime/src/cpu/quantize.h"
#include "runtime/src/core/arguments/formats.h"
#include "runtime/src/cpu/dequantize.h"

namespace halmoe {

using namespace internal;

void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out) {
  constexpr Checker kCheck("quantize");
  kCheck.floats("w", w);
  kCheck.require(format <= QuantFormat::mxfp4, "format is ", name_of(format),
                 ", but only q8_0, q4_0 and mxfp4 can be written");
  kCheck.output("out", out, DType::u8, stored_shape(kCheck, "w has shape ", w.shape(), format),
                {{"w", w}});
  Call call(context, kCheck);
  cpu::quantize(call, w, format, out);
}

void dequantize(Context& context, const QuantizedTensor& w, const Tensor& out) {
  constexpr Checker kCheck("dequantize");
  kCheck.output("out", out, DType::f32, w.shape(), {});
  check_apart(kCheck, "out", out, "w", w);
  Call call(context, kCheck);
  cpu::dequantize(call, w, out);
}

}  // namespace halmoe
