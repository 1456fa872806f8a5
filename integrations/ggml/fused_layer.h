// Runs a whole expert layer as one call of `moe`.
#pragma once

#include <vector>

#include "halmoe/context.h"
#include "integrations/ggml/layer_pattern.h"

namespace halmoe::ggml {

/// The nodes that the call reads until its end. Alone, each is done with sooner, so ggml's
/// allocator may give its memory to the result.
std::vector<const ggml_tensor*> inputs_of(const Layer& layer);

/// The caller keeps it between calls.
struct LayerWorkspace {
  std::vector<float> joined_biases;
  std::vector<float> out;
};

void run_layer(Context& context, const Layer& layer, LayerWorkspace& workspace);

}  // namespace halmoe::ggml
