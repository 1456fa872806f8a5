#include "integrations/ggml/products.h"

#include "halmoe/linear.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/policy.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

bool is_expert_product(const ggml_tensor* node) {
  const ggml_tensor* x = node->src[1];
  const ggml_tensor* ids = node->src[2];
  return node->src[0]->ne[2] > 1 && is_viewable_as(ids, GGML_TYPE_I32) &&
         (x->ne[1] == 1 || x->ne[1] == ids->ne[0]);
}

/// Models reshape and slice their matrices of floats, which packing would forbid. A quantised view
/// is the cache of an attention layer.
bool is_dense_product(const ggml_tensor* node) {
  const ggml_tensor* w = node->src[0];
  return w->ne[2] == 1 && ggml_is_quantized(w->type) && w->view_src == nullptr &&
         (takes_dense_products() || is_packable(w));
}

}  // namespace

bool is_taken_product(const ggml_tensor* node) {
  const bool has_form = node->op == GGML_OP_MUL_MAT_ID
                            ? is_expert_product(node)
                            : node->op == GGML_OP_MUL_MAT && is_dense_product(node);
  if (!has_form) return false;
  const ggml_tensor* w = node->src[0];
  if (!is_weight_matrix(w) || !is_viewable_as(node->src[1], GGML_TYPE_F32) ||
      !is_viewable_as(node, GGML_TYPE_F32)) {
    return false;
  }
  if (w->buffer != nullptr && !can_address(ggml_backend_buffer_get_type(w->buffer))) return false;
  // A weight that was to be packed, but did not fit, is left to the GPU after all.
  const bool is_placed = w->buffer != nullptr && !is_on_offer(w);
  return is_packable(w) || (!is_placed && prefers_packing()) || !is_wanted_by_gpu(node);
}

void run_product(Context& context, const ggml_tensor* product) {
  const Weights w = weights_of(product->src[0]);
  const ggml_tensor* x = product->src[1];
  LinearOptions options{.precision = Precision::int8};
  if (product->op == GGML_OP_MUL_MAT)
    return linear(context, view_of(x, {3, 2, 1, 0}), w, view_of(product, {3, 2, 1, 0}), options);

  options.expert_ids = view_of(product->src[2], {1, 0});
  linear(context, x->ne[1] == 1 ? view_of(x, {2, 0}) : view_of(x, {2, 1, 0}), w,
         view_of(product, {2, 1, 0}), options);
}

}  // namespace halmoe::ggml
