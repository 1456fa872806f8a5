#include "runtime/src/core/arguments/layer_batch.h"

namespace halmoe::internal {

void check_tokens(const Checker& check, const LayerSpec& spec, const ConstTensor& x,
                  const ConstTensor& expert_ids, const ConstTensor& weights) {
  check.floats("x", x);
  check.rank("x", x, 2, "[T, D]");
  const int64_t tokens = x.shape()[0];
  check.shape("x", x.shape(), {tokens, spec.model_width}, "[T, D]");
  check.integers("expert_ids", expert_ids);
  check.rank("expert_ids", expert_ids, 2, "[T, k]");
  check.shape("expert_ids", expert_ids.shape(), {tokens, expert_ids.shape()[1]}, "[T, k]");
  check.count("the number of assignments", element_count(expert_ids.shape()));
  check.floats("weights", weights);
  check.shape("weights", weights.shape(), expert_ids.shape(), "[T, k]");
}

void check_pre_activations(const Checker& check, const LayerSpec& spec,
                           const ConstTensor& expert_ids, const ConstTensor& pre_activations) {
  check.floats("pre_activations", pre_activations);
  check.shape("pre_activations", pre_activations.shape(),
              {element_count(expert_ids.shape()), spec.projected_width()},
              spec.gating == Gating::none ? "[T * k, H]" : "[T * k, 2H]");
}

void check_batch(const Checker& check, const LayerSpec& spec, const Batch& batch) {
  const auto& [x, expert_ids, weights, addend, out, saved] = batch;
  check_tokens(check, spec, x, expert_ids, weights);
  if (addend) {
    check.floats("addend", *addend);
    check.shape("addend", addend->shape(), x.shape(), "[T, D]");
  }
  check.output("out", out, x.dtype(), x.shape(),
               {{"x", x}, {"expert_ids", expert_ids}, {"weights", weights}, {"addend", addend}});
  if (saved) {
    check_pre_activations(check, spec, expert_ids, *saved);
    check.output("pre_activations", *saved, saved->dtype(), saved->shape(),
                 {{"x", x},
                  {"expert_ids", expert_ids},
                  {"weights", weights},
                  {"addend", addend},
                  {"out", out}});
  }
}

}  // namespace halmoe::internal
