// ggml's tensors as halmoe's views. ggml lists the innermost axis first and counts strides in
// bytes; halmoe lists it last and counts elements.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "ggml.h"
#include "halmoe/weights.h"

namespace halmoe::ggml {

/// Whether it has this type, and strides of whole elements.
bool is_viewable_as(const ggml_tensor* tensor, ggml_type type);

/// A float32 or int32 tensor. `axes` are ggml's numbers, outermost first.
Tensor view_of(const ggml_tensor* tensor, std::initializer_list<int> axes);

/// One matrix, or one for each expert, in a type that halmoe multiplies by.
bool is_weight_matrix(const ggml_tensor* tensor);

/// The first such type whose number has another name or size in the host.
std::optional<std::string_view> weight_type_that_differs();

/// Such a tensor with its bytes at `data`: [N, K] if it is one matrix, and else [E, N, K].
Weights weights_at(const void* data, const ggml_tensor* tensor);

}  // namespace halmoe::ggml
