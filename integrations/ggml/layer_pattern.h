// Recognises llama.cpp's expert layer among ggml's nodes, from its last node back to its first:
//
//   gate, up   MUL_MAT_ID, and ADD_ID for a bias. One product may hold both, or there is no gate
//   hidden     GLU, or UNARY, or SQR of RELU
//   down       MUL_MAT_ID, and ADD_ID for a bias
//   weighted   MUL by the routing weights, unless the model applied them before
//   sum        a VIEW of each slot, and a chain of ADDs; or for one slot, CONT
#pragma once

#include <optional>
#include <vector>

#include "ggml.h"
#include "halmoe/activation.h"

namespace halmoe::ggml {

// Where a GLU node keeps its parameters.
inline constexpr int kGluIsSwapped = 1;
inline constexpr int kGluAlpha = 2;
inline constexpr int kGluLimit = 3;

struct Projection {
  const ggml_tensor* product = nullptr;
  const ggml_tensor* bias = nullptr;  ///< May be null.

  [[nodiscard]] const ggml_tensor* matrices() const { return product->src[0]; }
  [[nodiscard]] const ggml_tensor* input() const { return product->src[1]; }
  [[nodiscard]] const ggml_tensor* ids() const { return product->src[2]; }
};

struct Layer {
  Projection gate_up;
  std::optional<Projection> up;  ///< With it, `gate_up` is the gate alone.
  Projection down;
  Gating gating = Gating::concat;
  Activation activation = Activation::silu;
  std::optional<float> alpha;
  std::optional<float> limit;
  const ggml_tensor* routing_weights = nullptr;  ///< Null means ones.
  const ggml_tensor* out = nullptr;
  /// All that one call replaces, `out` among them.
  std::vector<const ggml_tensor*> nodes;
};

/// The whole layer whose result is this node.
std::optional<Layer> match_layer(const ggml_tensor* out);

/// Whether the node, with its sources, is the start of a layer. The back end must accept each such
/// node to get the layer in one call, and cannot see yet whether the rest will follow.
bool continues_layer(const ggml_tensor* node);

}  // namespace halmoe::ggml
