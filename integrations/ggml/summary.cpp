#include "integrations/ggml/summary.h"

#include <string>

#include "ggml-impl.h"
#include "integrations/ggml/buffers.h"

namespace halmoe::ggml {

void Summary::add(const ggml_cgraph* graph, std::span<const Step> steps) {
  if (is_logged_) return;
  for (const Step& step : steps) {
    if (step.weights.empty() || weights_.contains(step.weights.front())) continue;
    if (step.layer) {
      ++layers_;
    } else {
      ++(graph->nodes[step.begin]->op == GGML_OP_MUL_MAT_ID ? expert_products_ : dense_products_);
    }
    for (const ggml_tensor* w : step.weights) {
      if (weights_.insert(w).second)
        (is_packed(w) ? packed_bytes_ : bytes_in_place_) += bytes_of_weights(w);
    }
  }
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
