#include "integrations/ggml/tensors.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <string>
#include <variant>

namespace halmoe::ggml {
namespace {

struct WeightType {
  ggml_type in_ggml;
  std::variant<DType, QuantFormat> in_halmoe;
};

constexpr std::array kWeightTypes{WeightType{GGML_TYPE_F32, DType::f32},
                                  WeightType{GGML_TYPE_F16, DType::f16},
                                  WeightType{GGML_TYPE_BF16, DType::bf16},
                                  WeightType{GGML_TYPE_Q8_0, QuantFormat::q8_0},
                                  WeightType{GGML_TYPE_Q4_0, QuantFormat::q4_0},
                                  WeightType{GGML_TYPE_Q4_1, QuantFormat::q4_1},
                                  WeightType{GGML_TYPE_Q5_0, QuantFormat::q5_0},
                                  WeightType{GGML_TYPE_Q5_1, QuantFormat::q5_1},
                                  WeightType{GGML_TYPE_Q2_K, QuantFormat::q2_k},
                                  WeightType{GGML_TYPE_Q3_K, QuantFormat::q3_k},
                                  WeightType{GGML_TYPE_Q4_K, QuantFormat::q4_k},
                                  WeightType{GGML_TYPE_Q5_K, QuantFormat::q5_k},
                                  WeightType{GGML_TYPE_Q6_K, QuantFormat::q6_k},
                                  WeightType{GGML_TYPE_IQ4_NL, QuantFormat::iq4_nl},
                                  WeightType{GGML_TYPE_IQ4_XS, QuantFormat::iq4_xs},
                                  WeightType{GGML_TYPE_IQ3_S, QuantFormat::iq3_s},
                                  WeightType{GGML_TYPE_IQ3_XXS, QuantFormat::iq3_xxs},
                                  WeightType{GGML_TYPE_IQ2_S, QuantFormat::iq2_s},
                                  WeightType{GGML_TYPE_IQ2_XS, QuantFormat::iq2_xs},
                                  WeightType{GGML_TYPE_IQ2_XXS, QuantFormat::iq2_xxs},
                                  WeightType{GGML_TYPE_IQ1_M, QuantFormat::iq1_m},
                                  WeightType{GGML_TYPE_IQ1_S, QuantFormat::iq1_s},
                                  WeightType{GGML_TYPE_MXFP4, QuantFormat::mxfp4}};

const WeightType* find_type(const ggml_tensor* tensor) {
  return std::ranges::find(kWeightTypes, tensor->type, &WeightType::in_ggml);
}

Dims shape_of(const ggml_tensor* tensor, std::span<const int> axes) {
  Dims shape;
  for (const int axis : axes) shape.push_back(tensor->ne[axis]);
  return shape;
}

Dims strides_of(const ggml_tensor* tensor, std::span<const int> axes, std::size_t element_bytes) {
  Dims strides;
  for (const int axis : axes)
    strides.push_back(static_cast<std::int64_t>(tensor->nb[axis] / element_bytes));
  return strides;
}

/// ggml's name of the type, but for its case, and the bytes of a row.
std::pair<std::string_view, std::size_t> facts_of(const WeightType& type, std::int64_t row) {
  if (const auto* format = std::get_if<QuantFormat>(&type.in_halmoe))
    return {name_of(*format), quantized_shape({1, row}, *format)[1]};
  const DType dtype = std::get<DType>(type.in_halmoe);
  const std::string_view of_16_bits = dtype == DType::f16 ? "f16" : "bf16";
  return {dtype == DType::f32 ? "f32" : of_16_bits, row * size_of(dtype)};
}

}  // namespace

bool is_viewable_as(const ggml_tensor* tensor, ggml_type type) {
  const std::size_t bytes = ggml_type_size(type);
  return tensor->type == type &&
         std::ranges::all_of(tensor->nb, [&](std::size_t stride) { return stride % bytes == 0; });
}

Tensor view_of(const ggml_tensor* tensor, std::initializer_list<int> axes) {
  return {tensor->data, tensor->type == GGML_TYPE_I32 ? DType::i32 : DType::f32,
          shape_of(tensor, axes), strides_of(tensor, axes, ggml_type_size(tensor->type))};
}

bool is_weight_matrix(const ggml_tensor* tensor) {
  return find_type(tensor) != kWeightTypes.end() && tensor->ne[3] == 1 && !ggml_is_empty(tensor) &&
         tensor->nb[0] == ggml_type_size(tensor->type) && is_viewable_as(tensor, tensor->type);
}

std::optional<std::string_view> weight_type_that_differs() {
  constexpr std::int64_t kWholeBlocks = 256;
  for (const WeightType& type : kWeightTypes) {
    const auto [name, row_bytes] = facts_of(type, kWholeBlocks);
    const char* host_name = ggml_type_name(type.in_ggml);
    if (host_name == nullptr || strcasecmp(host_name, std::string(name).c_str()) != 0 ||
        ggml_row_size(type.in_ggml, kWholeBlocks) != row_bytes) {
      return name;
    }
  }
  return std::nullopt;
}

Weights weights_at(const void* data, const ggml_tensor* tensor) {
  static constexpr std::array kStackAxes{2, 1, 0};
  const auto axes = std::span(kStackAxes).last(tensor->ne[2] == 1 ? 2 : 3);
  const Dims shape = shape_of(tensor, axes);
  const auto& type = find_type(tensor)->in_halmoe;
  if (const auto* dtype = std::get_if<DType>(&type))
    return ConstTensor(data, *dtype, shape, strides_of(tensor, axes, size_of(*dtype)));

  const auto format = std::get<QuantFormat>(type);
  Dims byte_strides = strides_of(tensor, axes, 1);
  byte_strides[shape.size() - 1] = 1;
  return QuantizedTensor({data, DType::u8, quantized_shape(shape, format), byte_strides}, format,
                         shape);
}

}  // namespace halmoe::ggml
