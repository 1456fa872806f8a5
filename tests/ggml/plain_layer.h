// The one layer and the one product that tests of hosting use, where the form does not matter.
#pragma once

#include <gtest/gtest.h>

#include "ggml-backend-impl.h"
#include "tests/ggml/layer_graph.h"

namespace halmoe::ggml_test {

inline constexpr ggml_type kType = GGML_TYPE_Q4_0;
inline constexpr int kTokens = 40;

inline ggml_tensor* add_plain_layer(Model& model) {
  return add_layer(model, {}, kType, kTokens);
}

inline void expect_result_of_plain_layer(const Model& model) {
  EXPECT_LT(relative_error(model.outputs(), outputs_of_ggml(add_plain_layer)), 3e-2);
}

inline ggml_tensor* add_product(Model& model, ggml_tensor* w, int tokens = kTokens) {
  ggml_tensor* ids = model.ids(kExperts, 2, tokens);
  ggml_tensor* product =
      ggml_mul_mat_id(model.context(), w, model.floats(kModelWidth, 1, tokens), ids);
  model.add_output(product);
  return product;
}

/// Offers experts of this many bytes, as llama.cpp's loader does, and asks if it may map them.
inline bool maps_on_offer(ggml_backend_dev_t device, const char* name, std::int64_t bytes) {
  const Model unrelated;
  ggml_context* context = unrelated.context();
  ggml_tensor* w = ggml_new_tensor_3d(context, GGML_TYPE_F32, 1024, 256, bytes >> 20);
  const ggml_backend_buffer_ptr empty(
      ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device), 0));
  ggml_set_name(w, name)->buffer = empty.get();
  EXPECT_TRUE(ggml_backend_dev_supports_op(
      device, ggml_mul_mat_id(context, w, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1024),
                              ggml_new_tensor_1d(context, GGML_TYPE_I32, 1))));
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(device, &properties);
  return properties.caps.buffer_from_host_ptr;
}

}  // namespace halmoe::ggml_test
