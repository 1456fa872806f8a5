#include "runtime/src/core/arguments/layer_weights.h"

#include <cmath>
#include <limits>

#include "runtime/src/core/arguments/placement.h"
#include "runtime/src/core/arguments/precision.h"

namespace halmoe::internal {
namespace {

constexpr float kGptOssAlpha = 1.702f;
constexpr float kGptOssLimit = 7.0f;

void check_options(const Checker& check, const ExpertsOptions& options) {
  check.require(options.gating <= Gating::none, "gating is unknown");
  check.require(options.activation <= Activation::gpt_oss, "activation is unknown");
  check.require(options.precision <= Precision::int8, "precision is unknown");
  const bool is_gpt_oss = options.activation == Activation::gpt_oss;
  check.require(!options.up || options.gating == Gating::concat,
                "with up given, gating must be concat");
  check.require(!options.alpha || is_gpt_oss, "alpha belongs to the gpt_oss activation alone");
  check.require(options.gating != Gating::none || (!is_gpt_oss && !options.limit),
                is_gpt_oss ? "gpt_oss" : "limit", " needs a gate, but gating is none");
  const float alpha = options.alpha.value_or(0);
  check.require(std::isfinite(alpha), "alpha is ", alpha, ", but must be finite");
  const float limit = options.limit.value_or(0);
  check.require(limit >= 0, "limit is ", limit, ", but must be at least 0");
}

const char* gate_up_axes(const ExpertsOptions& options) {
  return options.up || options.gating == Gating::none ? "[E, H, D]" : "[E, 2H, D]";
}

}  // namespace

LayerSpec unsized_spec(const Checker& check, const ExpertsOptions& options) {
  check_options(check, options);
  const float default_limit = options.activation == Activation::gpt_oss
                                  ? kGptOssLimit
                                  : std::numeric_limits<float>::infinity();
  return {.gating = options.gating,
          .activation = options.activation,
          .alpha = options.alpha.value_or(kGptOssAlpha),
          .limit = options.limit.value_or(default_limit),
          .precision = options.precision};
}

WeightsInPlace::WeightsInPlace(const Checker& check, const Weights& gate_up, const Weights& down,
                               const ExpertsOptions& options)
    : options_(options),
      gate_up_(check, "gate_up", gate_up, gate_up_axes(options)),
      down_(check, "down", down, "[E, D, H]"),
      spec_(unsized_spec(check, options)) {
  const int64_t experts = down_.shape()[0];
  const int64_t model_width = down_.shape()[1];
  const int64_t expert_width = down_.shape()[2];
  const bool is_gated = options.gating != Gating::none;
  const int64_t projected = expert_width * (is_gated ? 2 : 1);
  const Dims input_shape{experts, options.up ? expert_width : projected, model_width};
  check.require(gate_up_.shape() == input_shape, "gate_up has shape ", gate_up_.shape(),
                ", but must be ", gate_up_axes(options), " = ", input_shape,
                ", since down is [E, D, H] = ", down_.shape());
  if (options.up) {
    up_.emplace(check, "up", *options.up, "[E, H, D]");
    check.shape("up", up_->shape(), input_shape, "[E, H, D]");
  }
  if (options.gate_up_bias) {
    check.floats("gate_up_bias", *options.gate_up_bias);
    check.shape("gate_up_bias", options.gate_up_bias->shape(), {experts, projected},
                is_gated ? "[E, 2H]" : "[E, H]");
  }
  if (options.down_bias) {
    check.floats("down_bias", *options.down_bias);
    check.shape("down_bias", options.down_bias->shape(), {experts, model_width}, "[E, D]");
  }
  spec_.precision = agreed_precision(check, options.precision, {&input(0), &input(1), &down_});
  spec_.batch_invariant = is_batch_invariant({&input(0), &input(1), &down_});
  spec_.experts = experts;
  spec_.model_width = model_width;
  spec_.expert_width = expert_width;
}

void WeightsInPlace::check_apart(const Checker& check, Name name, const ConstTensor& out) const {
  gate_up_.check_apart(check, name, out);
  if (up_) up_->check_apart(check, name, out);
  down_.check_apart(check, name, out);
  check.apart(name, out, {"gate_up_bias", options_.gate_up_bias});
  check.apart(name, out, {"down_bias", options_.down_bias});
}

void WeightsInPlace::check_suits(const Call& call) const {
  for (const WeightSet* weights : {&input(0), &input(1), &down_}) weights->check_suits(call);
}

}  // namespace halmoe::internal
