#include "integrations/ggml/steps.h"

#include <algorithm>

#include "ggml-impl.h"
#include "integrations/ggml/products.h"

namespace halmoe::ggml {
namespace {

/// The step for a layer that ends at this node, if that can be fused.
std::optional<Step> layer_ending_at(const ggml_cgraph* graph, int last) {
  std::optional<Layer> layer = match_layer(graph->nodes[last]);
  if (!layer) return std::nullopt;

  std::vector<int> positions(layer->nodes.size());
  std::vector<ggml_op> ops(positions.size());
  int first = last + 1;
  for (std::size_t missing = positions.size(); missing > 0;) {
    if (--first < 0) return std::nullopt;
    const ggml_tensor* node = graph->nodes[first];
    if (std::ranges::find(layer->nodes, node) != layer->nodes.end()) {
      positions[--missing] = first;
      ops[missing] = node->op;
    } else if (!ggml_op_is_empty(node->op)) {
      return std::nullopt;
    }
  }
  if (!ggml_can_fuse_subgraph_ext(graph, positions.data(), static_cast<int>(positions.size()),
                                  ops.data(), &last, 1)) {
    return std::nullopt;
  }
  std::vector weights{layer->down.matrices(), layer->gate_up.matrices()};
  if (layer->up) weights.push_back(layer->up->matrices());
  return Step{Step::Kind::layer, first, last + 1, std::move(layer), std::move(weights)};
}

}  // namespace

std::vector<Step> steps_of(const ggml_cgraph* graph) {
  std::vector<Step> steps;
  // From the end, because a layer is recognised by its last node.
  for (int last = graph->n_nodes - 1; last >= 0; --last) {
    const ggml_tensor* node = graph->nodes[last];
    if (ggml_op_is_empty(node->op) || (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0) continue;
    if (std::optional<Step> fused = layer_ending_at(graph, last)) {
      last = fused->begin;
      steps.push_back(std::move(*fused));
    } else if (is_taken_product(node)) {
      steps.push_back({Step::Kind::product, last, last + 1, std::nullopt, {node->src[0]}});
    } else if (!steps.empty() && steps.back().kind == Step::Kind::others) {
      steps.back().begin = last;
    } else {
      steps.push_back({Step::Kind::others, last, last + 1});
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace halmoe::ggml
