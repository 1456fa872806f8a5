#include <vector>

#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

// DLPack's codes, which its older headers do not name.
constexpr std::uint8_t kE4m3 = 10;
constexpr std::uint8_t kE8m0 = 14;

template <class Source>
halmoe_weights weights_of(const Source& source) {
  return {source, source.shape(), source.device(), source};
}

/// Gives the caller a handle for the QuantizedTensor that `make(reader)` returns.
halmoe_status create_quantized(halmoe_weights** weights, const auto& make) {
  return create("QuantizedTensor", weights,
                [&](const Reader& read) { return weights_of(make(read)); });
}

halmoe_status create_integers(const auto& view, const DLTensor* codes, const DLTensor* scales,
                              const DLTensor* zeros, std::int64_t group_size,
                              halmoe_weights** weights) {
  return create_quantized(weights, [&](const Reader& read) {
    return view(read.tensor("codes", codes), read.tensor("scales", scales),
                read.optional_tensor("zeros", zeros),
                group_size != 0 ? std::optional(group_size) : std::nullopt);
  });
}

/// Takes the 8-bit float of this code as its bits, as the C++ interface has them.
Tensor with_float8_as_bits(const Reader& read, const char* name, const DLTensor* given,
                           std::uint8_t code) {
  DLTensor tensor = read.required(name, given);
  if (tensor.dtype.code == code && tensor.dtype.bits == 8) tensor.dtype.code = kDLUInt;
  return read.tensor(name, &tensor);
}

template <class Entry>
halmoe_weights list_of(const Reader& read, std::span<const halmoe_weights* const> matrices) {
  std::vector<Entry> entries;
  for (const halmoe_weights* matrix : matrices) {
    const auto* entry = std::get_if<Entry>(&read.required("an entry of matrices", matrix).source);
    if (entry == nullptr) {
      read.fail("matrices", "must be all floats or all quantised, and none a list or packed",
                ErrorKind::type);
    }
    if (matrix->shape.size() != 2) read.fail("an entry of matrices", "does not have two axes");
    entries.push_back(*entry);
  }
  const Dims& first = matrices.front()->shape;
  return {
      std::move(entries), {std::ssize(matrices), first[0], first[1]}, matrices.front()->device, {}};
}

DLDataType dlpack_type_of(DType scales) {
  const auto bits = static_cast<std::uint8_t>(8 * size_of(scales));
  if (scales == DType::u8) return {kDLUInt, bits, 1};
  return scales == DType::bf16 ? DLDataType{kDLBfloat, bits, 1} : DLDataType{kDLFloat, bits, 1};
}

const PackedWeights& require_packed(const Reader& read, const halmoe_weights* weights) {
  const auto* packed = std::get_if<PackedWeights>(&read.required("packed", weights).source);
  if (packed == nullptr) read.fail("packed", "is not packed", ErrorKind::type);
  return *packed;
}

const PackedWeights* packed_in(const halmoe_weights* weights) {
  return weights != nullptr ? std::get_if<PackedWeights>(&weights->source) : nullptr;
}

}  // namespace

const char* halmoe_format_name(halmoe_format format) {
  const auto known =
      static_cast<QuantFormat>(format >= 0 && format < UINT8_MAX ? format : UINT8_MAX);
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a whole string literal.
  return name_of(known).data();
}

halmoe_status halmoe_weights_from_tensor(const DLTensor* tensor, halmoe_weights** weights) {
  return create("Weights", weights, [&](const Reader& read) {
    return weights_of<ConstTensor>(read.tensor("tensor", tensor));
  });
}

halmoe_status halmoe_weights_from_blocks(const DLTensor* data, halmoe_format format,
                                         const halmoe_dims* shape, halmoe_weights** weights) {
  return create_quantized(weights, [&](const Reader& read) {
    return QuantizedTensor(read.tensor("data", data), read.choice<QuantFormat>("format", format),
                           read.dims("shape", read.required("shape", shape)));
  });
}

halmoe_status halmoe_weights_from_fp8(const DLTensor* values, const DLTensor* scales,
                                      std::int64_t block_rows, std::int64_t block_columns,
                                      halmoe_weights** weights) {
  return create_quantized(weights, [&](const Reader& read) {
    std::optional<ScaleBlock> block;
    if (block_rows != 0 || block_columns != 0) block = {block_rows, block_columns};
    return QuantizedTensor::from_fp8(with_float8_as_bits(read, "values", values, kE4m3),
                                     with_float8_as_bits(read, "scales", scales, kE8m0), block);
  });
}

halmoe_status halmoe_weights_from_mxfp4(const DLTensor* codes, const DLTensor* scales,
                                        halmoe_weights** weights) {
  return create_quantized(weights, [&](const Reader& read) {
    return QuantizedTensor::from_mxfp4(read.tensor("codes", codes),
                                       with_float8_as_bits(read, "scales", scales, kE8m0));
  });
}

halmoe_status halmoe_weights_from_nvfp4(const DLTensor* codes, const DLTensor* scales,
                                        const DLTensor* global_scale, halmoe_weights** weights) {
  return create_quantized(weights, [&](const Reader& read) {
    return QuantizedTensor::from_nvfp4(read.tensor("codes", codes),
                                       with_float8_as_bits(read, "scales", scales, kE4m3),
                                       read.tensor("global_scale", global_scale));
  });
}

halmoe_status halmoe_weights_from_int4(const DLTensor* codes, const DLTensor* scales,
                                       const DLTensor* zeros, halmoe_weights** weights) {
  return halmoe_weights_from_int4_groups(codes, scales, zeros, 0, weights);
}

halmoe_status halmoe_weights_from_int4_groups(const DLTensor* codes, const DLTensor* scales,
                                              const DLTensor* zeros, std::int64_t group_size,
                                              halmoe_weights** weights) {
  return create_integers(QuantizedTensor::from_int4, codes, scales, zeros, group_size, weights);
}

halmoe_status halmoe_weights_from_int8(const DLTensor* codes, const DLTensor* scales,
                                       const DLTensor* zeros, std::int64_t group_size,
                                       halmoe_weights** weights) {
  return create_integers(QuantizedTensor::from_int8, codes, scales, zeros, group_size, weights);
}

halmoe_status halmoe_weights_from_list(const halmoe_weights* const* matrices, std::size_t count,
                                       halmoe_weights** weights) {
  return create("Weights", weights, [&](const Reader& read) {
    if (count == 0) read.fail("matrices", "is an empty list");
    const std::span all(&read.required("matrices", matrices), count);
    const auto& first = read.required("an entry of matrices", all.front()).source;
    return std::holds_alternative<QuantizedTensor>(first) ? list_of<QuantizedTensor>(read, all)
                                                          : list_of<ConstTensor>(read, all);
  });
}

halmoe_status halmoe_weights_pack(halmoe_context* context, const halmoe_weights* w,
                                  const halmoe_pack_options* options, halmoe_weights** packed) {
  return create("PackedWeights", packed, [&](const Reader& read) {
    const auto given = read.options("options", options);
    return weights_of(
        PackedWeights(read.context(context), read.weights("w", w),
                      {.precision = read.optional_choice<Precision>("precision", given.precision),
                       .batch_invariant = given.batch_dependent == 0,
                       .device = read.optional_device(given.device),
                       .cache_slots = optional_value(given.cache_slots)}));
  });
}

void halmoe_weights_destroy(halmoe_weights* weights) {
  delete weights;
}

halmoe_status halmoe_weights_shape(const halmoe_weights* weights, halmoe_dims* shape) {
  return run("Weights", [&](const Reader& read) {
    read.write_shape(read.required("weights", weights).shape, shape);
  });
}

std::size_t halmoe_weights_packed_bytes(const halmoe_weights* weights) {
  const PackedWeights* packed = packed_in(weights);
  return packed != nullptr ? packed->nbytes() : 0;
}

halmoe_precision halmoe_weights_precision(const halmoe_weights* weights) {
  const PackedWeights* packed = packed_in(weights);
  return packed != nullptr ? number_of(packed->precision()) : 0;
}

std::int32_t halmoe_weights_batch_invariant(const halmoe_weights* weights) {
  const PackedWeights* packed = packed_in(weights);
  return packed != nullptr && packed->batch_invariant() ? 1 : 0;
}

halmoe_status halmoe_weights_device(const halmoe_weights* weights, DLDevice* device) {
  return run("Weights", [&](const Reader& read) {
    read.write_device(read.required("weights", weights).device, device);
  });
}

std::int64_t halmoe_weights_cache_slots(const halmoe_weights* weights) {
  if (weights == nullptr) return 0;
  const PackedWeights* packed = packed_in(weights);
  return packed != nullptr ? packed->cache_slots().value_or(-1) : -1;
}

halmoe_status halmoe_weights_cache_counts(halmoe_context* context, const halmoe_weights* weights,
                                          halmoe_cache_counts* counts) {
  return run("PackedWeights", [&](const Reader& read) {
    const PackedWeights* packed = packed_in(&read.required("weights", weights));
    Context& waiting = read.context(context);
    read.write_counts(packed != nullptr ? packed->cache_counts(waiting) : CacheCounts{}, counts);
  });
}

halmoe_status halmoe_weights_unpacked_layout(const halmoe_weights* packed,
                                             halmoe_unpacked_layout* layout) {
  return run("unpack", [&](const Reader& read) {
    const std::optional<UnpackedLayout> found = unpacked_layout(require_packed(read, packed));
    halmoe_unpacked_layout& out = read.required("the place for the layout", layout) = {};
    if (!found) return;
    out = {found->group_size, static_cast<halmoe_format>(found->format),
           dlpack_type_of(found->scale_type), found->has_zeros ? 1 : 0};
  });
}

halmoe_status halmoe_weights_unpack(halmoe_context* context, const halmoe_weights* packed,
                                    const DLTensor* out) {
  return run("unpack", [&](const Reader& read) {
    unpack(read.context(context), require_packed(read, packed), read.tensor("out", out));
  });
}

halmoe_status halmoe_weights_unpack_planes(halmoe_context* context, const halmoe_weights* packed,
                                           const DLTensor* codes, const DLTensor* scales,
                                           const DLTensor* zeros, const DLTensor* global_scale) {
  return run("unpack", [&](const Reader& read) {
    unpack(read.context(context), require_packed(read, packed),
           UnpackedPlanes{read.tensor("codes", codes), read.tensor("scales", scales),
                          read.optional_tensor("zeros", zeros),
                          read.optional_tensor("global_scale", global_scale)});
  });
}

halmoe_status halmoe_quantized_shape(const halmoe_dims* shape, halmoe_format format,
                                     halmoe_dims* in_bytes) {
  return run("quantized_shape", [&](const Reader& read) {
    read.write_shape(quantized_shape(read.dims("shape", read.required("shape", shape)),
                                     read.choice<QuantFormat>("format", format)),
                     in_bytes);
  });
}

halmoe_status halmoe_quantized_scales_shape(const halmoe_dims* shape, halmoe_format format,
                                            halmoe_dims* of_scales) {
  return run("quantized_scales_shape", [&](const Reader& read) {
    read.write_shape(quantized_scales_shape(read.dims("shape", read.required("shape", shape)),
                                            read.choice<QuantFormat>("format", format)),
                     of_scales);
  });
}

halmoe_status halmoe_quantize(halmoe_context* context, const DLTensor* w, halmoe_format format,
                              const DLTensor* out, const DLTensor* scales) {
  return run("quantize", [&](const Reader& read) {
    const auto write = [&](const auto&... apart) {
      quantize(read.context(context), read.tensor("w", w),
               read.choice<QuantFormat>("format", format), read.tensor("out", out), apart...);
    };
    return scales != nullptr ? write(read.tensor("scales", scales)) : write();
  });
}

halmoe_status halmoe_dequantize(halmoe_context* context, const halmoe_weights* w,
                                const DLTensor* out) {
  return run("dequantize", [&](const Reader& read) {
    const auto* quantized = std::get_if<QuantizedTensor>(&read.required("w", w).source);
    if (quantized == nullptr) {
      read.fail("w", "must be quantised, and neither a list nor packed", ErrorKind::type);
    }
    dequantize(read.context(context), *quantized, read.tensor("out", out));
  });
}
