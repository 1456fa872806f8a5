#include "tests/c/c_call.h"

namespace halmoe::test {
namespace {

DLDataType dlpack_type(DType dtype) {
  std::uint8_t code = kDLFloat;
  if (dtype <= u64) code = dtype <= i64 ? kDLInt : kDLUInt;
  if (dtype == boolean) code = 6;  // Older DLPack headers have no name for it.
  if (dtype == bf16) code = kDLBfloat;
  if (dtype >= c64) code = kDLComplex;
  return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace

void check(halmoe_status status) {
  if (status != HALMOE_OK) throw std::runtime_error(halmoe_last_error());
}

halmoe_dims dims_of(const Dims& dims) {
  halmoe_dims result{dims.size()};
  std::ranges::copy(dims, result.values);
  return result;
}

Dims dims_of(const halmoe_dims& dims) {
  return std::span(dims.values).first(dims.size);
}

Owned<halmoe_context> new_context(const halmoe_context_options* options) {
  halmoe_context* context = nullptr;
  check(halmoe_context_create(options, &context));
  return {context, halmoe_context_destroy};
}

const DLTensor* CArguments::view(const ConstTensor& tensor) {
  View& view = views_.emplace_back(View{dims_of(tensor.shape()),
                                        dims_of(tensor.strides()),
                                        {.data = const_cast<void*>(tensor.data()),
                                         .device = {kDLCPU, 0},
                                         .ndim = tensor.rank(),
                                         .dtype = dlpack_type(tensor.dtype())}});
  view.tensor.shape = view.shape.values;
  view.tensor.strides = view.strides.values;
  return &view.tensor;
}

const halmoe_weights* CArguments::weights(const ConstTensor& floats) {
  return own(halmoe_weights_destroy,
             [&](auto out) { return halmoe_weights_from_tensor(view(floats), out); });
}

const halmoe_weights* CArguments::weights(const QuantizedTensor& quantized) {
  const auto plane = [&](const std::optional<ConstTensor>& tensor) {
    return tensor ? view(*tensor) : nullptr;
  };
  const DLTensor* data = view(quantized.data());
  const DLTensor* scales = plane(quantized.scales());
  const halmoe_dims shape = dims_of(quantized.shape());
  const auto format = static_cast<halmoe_format>(quantized.format());
  return own(halmoe_weights_destroy, [&](auto out) {
    if (scales == nullptr) return halmoe_weights_from_blocks(data, format, &shape, out);
    if (format == HALMOE_FORMAT_MXFP4) return halmoe_weights_from_mxfp4(data, scales, out);
    const ScaleBlock block = quantized.scale_block();
    const DLTensor* zeros = plane(quantized.zeros());
    if (format == HALMOE_FORMAT_INT8)
      return halmoe_weights_from_int8(data, scales, zeros, block.columns, out);
    if (format == HALMOE_FORMAT_INT4) {
      if (shape.values[shape.size - 1] % block.columns == 0)
        return halmoe_weights_from_int4(data, scales, zeros, out);
      return halmoe_weights_from_int4_groups(data, scales, zeros, block.columns, out);
    }
    if (format == HALMOE_FORMAT_NVFP4)
      return halmoe_weights_from_nvfp4(data, scales, plane(quantized.global_scale()), out);
    return halmoe_weights_from_fp8(data, scales, block.rows, block.columns, out);
  });
}

const halmoe_weights* CArguments::list(const std::vector<const halmoe_weights*>& matrices) {
  return own(halmoe_weights_destroy, [&](auto out) {
    return halmoe_weights_from_list(matrices.data(), matrices.size(), out);
  });
}

const halmoe_weights* CArguments::packed(halmoe_context* context, const halmoe_weights* w,
                                         halmoe_precision precision) {
  const halmoe_pack_options options{sizeof options, precision};
  return own(halmoe_weights_destroy,
             [&](auto out) { return halmoe_weights_pack(context, w, &options, out); });
}

}  // namespace halmoe::test
