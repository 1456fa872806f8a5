#include "integrations/ggml/summary.h"

#include <string>

#include "ggml-impl.h"
#include "integrations/ggml/buffers.h"

namespace halmoe::ggml {

void Summary::add(const ggml_cgraph* graph, std::span<const Step> steps) {
  if (is_logged_) return;
  for (const Step& step : steps) {
    const ggml_tensor* node = graph->nodes[step.begin];
    if (step.layer && add_weights(step.layer->down.matrices())) {
      ++layers_;
      add_weights(step.layer->gate_up.matrices());
      if (step.layer->up) add_weights(step.layer->up->matrices());
    } else if (step.kind == Step::Kind::product && add_weights(node->src[0])) {
      ++(node->op == GGML_OP_MUL_MAT_ID ? expert_products_ : dense_products_);
    }
  }
}

bool Summary::add_weights(const ggml_tensor* weights) {
  const bool is_new = weights_.insert(weights).second;
  if (is_new) (is_packed(weights) ? packed_bytes_ : bytes_in_place_) += bytes_of_weights(weights);
  return is_new;
}

void Summary::log_once(const Context& context) {
  if (is_logged_ || weights_.empty()) return;
  is_logged_ = true;
  constexpr double kMebibyte = 1 << 20;
  GGML_LOG_INFO(
      "halmoe %s on %s: %d fused expert layers, %d other expert products, %d dense products; "
      "%.2f MiB packed, %.2f MiB in place\n",
      std::string(version()).c_str(), std::string(name_of(context.isa())).c_str(), layers_,
      expert_products_, dense_products_, packed_bytes_ / kMebibyte, bytes_in_place_ / kMebibyte);
}

}  // namespace halmoe::ggml
