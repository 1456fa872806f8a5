#include "runtime/src/cpu/quantize.h"
#include "runtime/src/core/arguments/formats.h"
#include "runtime/src/cpu/dequantize.h"

namespace halmoe {

using namespace internal;

namespace {

constexpr Checker kQuantize("quantize");

Dims scales_shape(const Checker& check, const char* subject, Dims shape, QuantFormat format) {
  check.require(format == QuantFormat::fp8, "format is ", name_of(format),
                ", but only fp8 is written with scales apart");
  check.require(shape.size() >= 2, subject, shape, ", but fp8 needs two axes or more");
  stored_shape(check, subject, shape, format);
  for (const int axis : {shape.size() - 2, shape.size() - 1}) {
    shape[axis] = divide_up(shape[axis], cpu::kFp8BlockSide);
  }
  return shape;
}

void check_bytes(const ConstTensor& w, QuantFormat format, const Tensor& out) {
  kQuantize.output("out", out, DType::u8,
                   stored_shape(kQuantize, "w has shape ", w.shape(), format), {{"w", w}});
}

}  // namespace

Dims quantized_scales_shape(const Dims& shape, QuantFormat format) {
  return scales_shape(Checker("quantized_scales_shape"), "shape is ", shape, format);
}

void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out) {
  kQuantize.floats("w", w);
  kQuantize.require(cpu::is_written(format), "format is ", name_of(format),
                    ", but only q8_0, q4_0, q5_0, q4_k, q5_k, q6_k, mxfp4 and fp8 can be written");
  kQuantize.require(format != QuantFormat::fp8, "format is fp8, which needs an output for scales");
  check_bytes(w, format, out);
  Call call(context, kQuantize);
  cpu::quantize(call, w, format, out);
}

void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out,
              const Tensor& scales) {
  kQuantize.floats("w", w);
  const Dims blocks = scales_shape(kQuantize, "w has shape ", w.shape(), format);
  check_bytes(w, format, out);
  kQuantize.output("scales", scales, DType::f32, blocks, {{"w", w}, {"out", out}});
  Call call(context, kQuantize);
  cpu::quantize_fp8(call, w, out, scales);
}

void dequantize(Context& context, const QuantizedTensor& w, const Tensor& out) {
  constexpr Checker kCheck("dequantize");
  check_planes(kCheck, "w", w);
  kCheck.output("out", out, DType::f32, w.shape(), {});
  check_apart(kCheck, "out", out, "w", w);
  Call call(context, kCheck);
  cpu::dequantize(call, w, out);
}

}  // namespace halmoe
