// Builds an expert layer from the nodes that llama.cpp uses, in each of its forms.
#pragma once

#include <cstdint>

#include "tests/ggml/host.h"

namespace halmoe::ggml_test {

inline constexpr int kExperts = 4;
inline constexpr int kModelWidth = 256;
inline constexpr int kExpertWidth = 256;

enum class Gate : std::uint8_t { apart, merged_with_views, merged, none };

/// What a model puts after its down projection.
enum class Extra : std::uint8_t { nothing, expert_scales, lora, output_of_slots, reader_of_slots };

struct LayerForm {
  const char* name = "";
  Gate gate = Gate::apart;
  /// `up` is null unless there are two tensors.
  ggml_tensor* (*activation)(ggml_context*, ggml_tensor* gate, ggml_tensor* up) = ggml_swiglu_split;
  int slots = 3;
  bool has_biases = false;
  bool weighs_first = false;
  bool skips_some = false;
  Extra extra = Extra::nothing;
};

/// Adds the layer to the model's outputs, and returns its last node.
ggml_tensor* add_layer(Model& model, const LayerForm& form, ggml_type type, int tokens);

}  // namespace halmoe::ggml_test
