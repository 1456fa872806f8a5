#include "runtime/src/cpu/unpack.h"

#include "runtime/src/cuda/packed.h"
#include "runtime/src/ops/lent_weights.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("unpack");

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

PackedWeights internal::half_of(const PackedWeights& paired, int parity) {
  return Access::make<PackedWeights>(cuda::half_of(kCheck, *Access::state(paired), parity));
}

std::optional<UnpackedLayout> unpacked_layout(const PackedWeights& w) {
  const PackedState& packed = *Access::state(w);
  if (packed.placement.is_cuda()) return cuda::unpacked_layout(packed);
  return cpu::unpacked_layout(cpu::PackedMatrices::of(packed));
}

void unpack(Context& context, const PackedWeights& w, const Tensor& out) {
  const PackedState& packed = *Access::state(w);
  kCheck.floats("out", out);
  kCheck.output("out", out, out.dtype(), w.shape(), {});
  Call call(context, kCheck.on(w.device()));
  packed.check_suits(call);
  if (packed.placement.is_cuda()) return cuda::unpack(call, packed, out);
  cpu::unpack(call, cpu::PackedMatrices::of(packed), out);
}

void unpack(Context& context, const PackedWeights& w, const UnpackedPlanes& out) {
  const std::optional<UnpackedLayout> layout = unpacked_layout(w);
  if (!layout) kCheck.fail(ErrorKind::value, "w unpacks only as floats");
  check_planes(w.shape(), *layout, out);
  const PackedState& packed = *Access::state(w);
  Call call(context, kCheck.on(w.device()));
  packed.check_suits(call);
  if (packed.placement.is_cuda()) return cuda::unpack(call, packed, out);
  cpu::unpack(call, cpu::PackedMatrices::of(packed), *layout, out);
}

}  // namespace halmoe
