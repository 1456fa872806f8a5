// Cuts a graph into the calls that compute it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ggml.h"
#include "integrations/ggml/layer_pattern.h"

namespace halmoe::ggml {

struct Step {
  enum class Kind : std::uint8_t {
    layer,    ///< One call of `moe`.
    product,  ///< One call of `linear`.
    others,   ///< Elementwise parts of a layer that is not fused, for ggml's CPU back end.
  };

  Kind kind;
  /// The graph's nodes from `begin` up to `end`. The last is the step's result.
  int begin;
  int end;
  std::optional<Layer> layer;
  /// What it multiplies by. The first tells it from every other step of a model.
  std::vector<const ggml_tensor*> weights;
};

/// In order. A layer is fused if the graph holds all of it, and nothing else reads its inner nodes.
/// The graph's memory need not be allocated yet.
std::vector<Step> steps_of(const ggml_cgraph* graph);

}  // namespace halmoe::ggml
