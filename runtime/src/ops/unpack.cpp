#include "runtime/src/cpu/unpack.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("unpack");

const cpu::PackedMatrices& on_host(const PackedWeights& w) {
  kCheck.require(w.device().type == DeviceType::cpu,
                 "w is on a CUDA device, but this is not offered on CUDA");
  return cpu::PackedMatrices::of(*Access::state(w));
}

Dims with_width(Dims shape, int64_t divisor) {
  shape[shape.size() - 1] = divide_up(shape[shape.size() - 1], divisor);
  return shape;
}

void check_planes(const Dims& shape, const UnpackedLayout& layout, const UnpackedPlanes& out) {
  const DType bytes = layout.format == QuantFormat::int8 ? DType::i8 : DType::u8;
  const int per_byte = 8 / layouts::format_of(layout.format).codes.bits;
  const Dims groups = with_width(shape, layout.group_size);
  kCheck.output("codes", out.codes, bytes, with_width(shape, per_byte), {});
  kCheck.output("scales", out.scales, layout.scale_type, groups, {{"codes", out.codes}});
  kCheck.require(out.zeros.has_value() == layout.has_zeros,
                 "zeros must be given if, and only if, the layout has them");
  if (out.zeros)
    kCheck.output("zeros", *out.zeros, bytes, groups,
                  {{"codes", out.codes}, {"scales", out.scales}});
  kCheck.require(out.global_scale.has_value() == (layout.format == QuantFormat::nvfp4),
                 "global_scale must be given for nvfp4, and for no other format");
  if (out.global_scale) {
    kCheck.output("global_scale", *out.global_scale, DType::f32,
                  shape.size() == 3 ? Dims{shape[0]} : Dims{},
                  {{"codes", out.codes}, {"scales", out.scales}});
  }
}

}  // namespace

std::optional<UnpackedLayout> unpacked_layout(const PackedWeights& w) {
  return cpu::unpacked_layout(on_host(w));
}

void unpack(Context& context, const PackedWeights& w, const Tensor& out) {
  const cpu::PackedMatrices& packed = on_host(w);
  kCheck.floats("out", out);
  kCheck.output("out", out, out.dtype(), w.shape(), {});
  Call call(context, kCheck);
  packed.check_suits(call);
  cpu::unpack(call, packed, out);
}

void unpack(Context& context, const PackedWeights& w, const UnpackedPlanes& out) {
  const std::optional<UnpackedLayout> layout = unpacked_layout(w);
  if (!layout) kCheck.fail(ErrorKind::value, "w unpacks only as floats");
  check_planes(w.shape(), *layout, out);
  const Call call(context, kCheck);
  on_host(w).check_suits(call);
  cpu::unpack(call, on_host(w), *layout, out);
}

}  // namespace halmoe
