#include "integrations/ggml/layer_pattern.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "integrations/ggml/products.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

template <class Op>
using Activations = std::initializer_list<std::pair<Op, Activation>>;

constexpr Activations<ggml_glu_op> kGated{
#if GGML_BACKEND_API_VERSION >= 3
    {GGML_GLU_OP_SWIGLU_CLAMP, Activation::silu},
#endif
    {GGML_GLU_OP_SWIGLU, Activation::silu},       {GGML_GLU_OP_SWIGLU_OAI, Activation::gpt_oss},
    {GGML_GLU_OP_GEGLU, Activation::gelu_tanh},   {GGML_GLU_OP_GEGLU_ERF, Activation::gelu},
    {GGML_GLU_OP_REGLU, Activation::relu}};
constexpr Activations<ggml_unary_op> kUngated{{GGML_UNARY_OP_SILU, Activation::silu},
                                              {GGML_UNARY_OP_GELU, Activation::gelu_tanh},
                                              {GGML_UNARY_OP_GELU_ERF, Activation::gelu},
                                              {GGML_UNARY_OP_RELU, Activation::relu}};

/// Whether it is a view of one half of each row of its source: 0 for the first, 1 for the second.
bool is_half(const ggml_tensor* view, std::size_t half) {
  if (view->op != GGML_OP_VIEW) return false;
  const ggml_tensor* whole = view->src[0];
  return 2 * view->ne[0] == whole->ne[0] && view->view_offs == half * whole->nb[1] / 2 &&
         std::ranges::equal(std::span(view->ne).subspan(1), std::span(whole->ne).subspan(1)) &&
         std::ranges::equal(view->nb, whole->nb);
}

/// Whether it is the view [D, T] of this slot of `slots` [D, k, T].
bool is_slot(const ggml_tensor* view, const ggml_tensor* slots, std::size_t slot) {
  return view->op == GGML_OP_VIEW && view->src[0] == slots && ggml_is_matrix(view) &&
         view->ne[0] == slots->ne[0] && view->ne[1] == slots->ne[2] &&
         view->nb[1] == slots->nb[2] && view->view_offs == slot * slots->nb[1];
}

/// Each function matches the part of the layer that ends at `node`, and notes it in `layer`.
class Matcher {
 public:
  Layer layer;
  /// How many slots the sum holds.
  std::int64_t summed_slots = 0;

  bool projection(const ggml_tensor* node, Projection& found) {
    if (node->op == GGML_OP_ADD_ID) {
      const ggml_tensor* product = node->src[0];
      found.bias = node->src[1];
      if (product->op != GGML_OP_MUL_MAT_ID || node->src[2] != product->src[2] ||
          found.bias->type != GGML_TYPE_F32 || !ggml_is_contiguous(found.bias) ||
          found.bias->ne[1] != product->src[0]->ne[2] || !take(node)) {
        return false;
      }
      node = product;
    }
    found.product = node;
    return node->op == GGML_OP_MUL_MAT_ID && is_taken_product(node) && take(node);
  }

  bool hidden(const ggml_tensor* node) {
    if (node->op == GGML_OP_GLU) return take(node) && gated_activation(node) && gate_and_up(node);
    layer.gating = Gating::none;
    const bool is_squared = node->op == GGML_OP_SQR;
    if (is_squared && !take(std::exchange(node, node->src[0]))) return false;
    if (node->op != GGML_OP_UNARY || !activation(kUngated, ggml_get_unary_op(node))) return false;
    if (is_squared && std::exchange(layer.activation, Activation::relu2) != Activation::relu)
      return false;
    return take(node) && projection(node->src[0], layer.gate_up);
  }

  /// Each slot's result, [D, k, T].
  bool slots(const ggml_tensor* node) {
    if (node->op == GGML_OP_MUL) {
      const ggml_tensor* weights = layer.routing_weights = node->src[1];
      if (!is_viewable_as(weights, GGML_TYPE_F32) || weights->ne[0] != 1 ||
          weights->ne[1] != node->ne[1] || weights->ne[2] != node->ne[2] || !take(node)) {
        return false;
      }
      node = node->src[0];
    }
    return projection(node, layer.down) && hidden(layer.down.input()) &&
           layer.gate_up.input()->ne[1] == 1 && has_same_routing(layer.down);
  }

  bool sum(const ggml_tensor* node) {
    layer.out = node;
    std::vector<const ggml_tensor*> views;
    if (node->op == GGML_OP_CONT) {
      if (!ggml_are_same_shape(node, node->src[0]) || !take(node)) return false;
      node = node->src[0];
    } else {
      for (; node->op == GGML_OP_ADD && node->src[1]->op == GGML_OP_VIEW; node = node->src[0]) {
        if (!take(node)) return false;
        views.push_back(node->src[1]);
      }
    }
    if (node == layer.out || node->op != GGML_OP_VIEW) return false;
    views.push_back(node);
    std::ranges::reverse(views);
    for (const ggml_tensor* view : views) {
      if (!is_slot(view, node->src[0], summed_slots++)) return false;
      layer.nodes.push_back(view);
    }
    return slots(node->src[0]);
  }

 private:
  /// A node that works in place changes its source, which others may read.
  bool take(const ggml_tensor* node) {
    layer.nodes.push_back(node);
    return node->view_src == nullptr;
  }

  template <class Op>
  bool activation(Activations<Op> known, Op op) {
    const auto* found = std::ranges::find(known, op, &std::pair<Op, Activation>::first);
    if (found != known.end()) layer.activation = found->second;
    return found != known.end();
  }

  bool gated_activation(const ggml_tensor* glu) {
    const ggml_glu_op op = ggml_get_glu_op(glu);
    if (op == GGML_GLU_OP_SWIGLU_OAI) {
      layer.alpha = ggml_get_op_params_f32(glu, kGluAlpha);
      layer.limit = ggml_get_op_params_f32(glu, kGluLimit);
    }
#if GGML_BACKEND_API_VERSION >= 3
    if (op == GGML_GLU_OP_SWIGLU_CLAMP) layer.limit = ggml_get_op_params_f32(glu, kGluLimit);
#endif
    return activation(kGated, op);
  }

  bool gate_and_up(const ggml_tensor* glu) {
    const ggml_tensor* gate = glu->src[0];
    const ggml_tensor* up = glu->src[1];
    if (up == nullptr)
      return ggml_get_op_params_i32(glu, kGluIsSwapped) == 0 && projection(gate, layer.gate_up);
    if (is_half(gate, 0) && is_half(up, 1) && gate->src[0] == up->src[0]) {
      layer.nodes.insert(layer.nodes.end(), {gate, up});
      return projection(gate->src[0], layer.gate_up);
    }
    Projection& second = layer.up.emplace();
    return gate != up && projection(gate, layer.gate_up) && projection(up, second) &&
           second.input() == layer.gate_up.input() && has_same_routing(second) &&
           (second.bias == nullptr) == (layer.gate_up.bias == nullptr);
  }

  [[nodiscard]] bool has_same_routing(const Projection& other) const {
    return other.ids() == layer.gate_up.ids() &&
           other.matrices()->ne[2] == layer.gate_up.matrices()->ne[2];
  }
};

}  // namespace

std::optional<Layer> match_layer(const ggml_tensor* out) {
  Matcher match;
  if (!match.sum(out)) return std::nullopt;
  const Layer& layer = match.layer;
  const bool is_whole =
      match.summed_slots == layer.down.ids()->ne[0] && out->ne[0] == layer.gate_up.input()->ne[0];
  return is_whole ? std::optional(std::move(match.layer)) : std::nullopt;
}

bool continues_layer(const ggml_tensor* node) {
  Matcher match;
  switch (node->op) {
    case GGML_OP_ADD_ID:
      return match.projection(node, match.layer.down);
    case GGML_OP_GLU:
    case GGML_OP_UNARY:
    case GGML_OP_SQR:
      return match.hidden(node);
    case GGML_OP_MUL:
      return match.slots(node);
    case GGML_OP_ADD:
    case GGML_OP_CONT:
      return match.sum(node);
    default:
      return false;
  }
}

}  // namespace halmoe::ggml
