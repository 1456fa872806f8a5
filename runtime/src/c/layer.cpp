#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

/// The fields that ExpertsOptions and MoeOptions share.
template <class Options = ExpertsOptions>
Options layer_options_of(const Reader& read, const halmoe_experts_options* options) {
  const auto given = read.options("options", options);
  if (given.int8_activations != 0) {
    read.fail("int8_activations",
              "must be 0: set precision to HALMOE_PRECISION_INT8, and for packed weights "
              "batch_dependent to 1");
  }
  return {.up = given.up != nullptr ? std::optional(given.up->object) : std::nullopt,
          .gate_up_bias = read.optional_tensor("gate_up_bias", given.gate_up_bias),
          .down_bias = read.optional_tensor("down_bias", given.down_bias),
          .gating = read.choice<Gating>("gating", given.gating),
          .activation = read.choice<Activation>("activation", given.activation),
          .alpha = optional_value(given.alpha),
          .limit = optional_value(given.limit),
          .precision = read.optional_choice<Precision>("precision", given.precision)};
}

ForwardOptions forward_options_of(const Reader& read, const char* name,
                                  const halmoe_forward_options* options) {
  const auto given = read.options(name, options);
  return {.addend = read.optional_tensor("addend", given.addend),
          .pre_activations = read.optional_tensor("pre_activations", given.pre_activations)};
}

MoeGradients gradients_of(const Reader& read, const halmoe_moe_gradients* out) {
  const auto wanted = read.options("out", &read.required("out", out));
  return {.x = read.optional_tensor("out.x", wanted.x),
          .weights = read.optional_tensor("out.weights", wanted.weights),
          .gate_up = read.optional_tensor("out.gate_up", wanted.gate_up),
          .down = read.optional_tensor("out.down", wanted.down),
          .up = read.optional_tensor("out.up", wanted.up),
          .gate_up_bias = read.optional_tensor("out.gate_up_bias", wanted.gate_up_bias),
          .down_bias = read.optional_tensor("out.down_bias", wanted.down_bias)};
}

}  // namespace

halmoe_status halmoe_moe(halmoe_context* context, const DLTensor* x, const DLTensor* expert_ids,
                         const DLTensor* weights, const halmoe_weights* gate_up,
                         const halmoe_weights* down, const DLTensor* out,
                         const halmoe_experts_options* options,
                         const halmoe_forward_options* forward_options) {
  return run("moe", [&](const Reader& read) {
    auto all = layer_options_of<MoeOptions>(read, options);
    const ForwardOptions of_batch = forward_options_of(read, "forward_options", forward_options);
    all.addend = of_batch.addend;
    all.pre_activations = of_batch.pre_activations;
    moe(read.context(context), read.tensor("x", x), read.tensor("expert_ids", expert_ids),
        read.tensor("weights", weights), read.weights("gate_up", gate_up),
        read.weights("down", down), read.tensor("out", out), all);
  });
}

halmoe_status halmoe_moe_backward(halmoe_context* context, const DLTensor* x,
                                  const DLTensor* expert_ids, const DLTensor* weights,
                                  const halmoe_weights* gate_up, const halmoe_weights* down,
                                  const DLTensor* pre_activations, const DLTensor* grad,
                                  const halmoe_moe_gradients* out,
                                  const halmoe_experts_options* options) {
  return run("moe_backward", [&](const Reader& read) {
    moe_backward(read.context(context), read.tensor("x", x), read.tensor("expert_ids", expert_ids),
                 read.tensor("weights", weights), read.weights("gate_up", gate_up),
                 read.weights("down", down), read.tensor("pre_activations", pre_activations),
                 read.tensor("grad", grad), gradients_of(read, out),
                 layer_options_of(read, options));
  });
}

halmoe_status halmoe_experts_create(halmoe_context* context, const halmoe_weights* gate_up,
                                    const halmoe_weights* down,
                                    const halmoe_experts_options* options,
                                    halmoe_experts** experts) {
  return create("Experts", experts, [&](const Reader& read) {
    const auto given = read.options("options", options);
    ExpertsOptions all = layer_options_of(read, options);
    all.batch_invariant = given.batch_dependent == 0;
    all.device = read.optional_device(given.device);
    all.cache_slots = optional_value(given.cache_slots);
    return halmoe_experts{Experts(read.context(context), read.weights("gate_up", gate_up),
                                  read.weights("down", down), all)};
  });
}

void halmoe_experts_destroy(halmoe_experts* experts) {
  delete experts;
}

halmoe_status halmoe_experts_forward(halmoe_context* context, const halmoe_experts* experts,
                                     const DLTensor* x, const DLTensor* expert_ids,
                                     const DLTensor* weights, const DLTensor* out,
                                     const halmoe_forward_options* options) {
  return run("Experts", [&](const Reader& read) {
    const Experts& layer = read.required("experts", experts).object;
    layer(read.context(context), read.tensor("x", x), read.tensor("expert_ids", expert_ids),
          read.tensor("weights", weights), read.tensor("out", out),
          forward_options_of(read, "options", options));
  });
}

halmoe_status halmoe_experts_backward(halmoe_context* context, const halmoe_experts* experts,
                                      const DLTensor* x, const DLTensor* expert_ids,
                                      const DLTensor* weights, const DLTensor* pre_activations,
                                      const DLTensor* grad, const halmoe_moe_gradients* out) {
  return run("moe_backward", [&](const Reader& read) {
    moe_backward(read.context(context), read.tensor("x", x), read.tensor("expert_ids", expert_ids),
                 read.tensor("weights", weights), read.required("experts", experts).object,
                 read.tensor("pre_activations", pre_activations), read.tensor("grad", grad),
                 gradients_of(read, out));
  });
}

std::int64_t halmoe_experts_num_experts(const halmoe_experts* experts) {
  return experts != nullptr ? experts->object.num_experts() : 0;
}

std::int64_t halmoe_experts_model_width(const halmoe_experts* experts) {
  return experts != nullptr ? experts->object.model_width() : 0;
}

std::int64_t halmoe_experts_expert_width(const halmoe_experts* experts) {
  return experts != nullptr ? experts->object.expert_width() : 0;
}

std::int32_t halmoe_experts_batch_invariant(const halmoe_experts* experts) {
  return experts != nullptr && experts->object.batch_invariant() ? 1 : 0;
}

halmoe_status halmoe_experts_device(const halmoe_experts* experts, DLDevice* device) {
  return run("Experts", [&](const Reader& read) {
    read.write_device(read.required("experts", experts).object.device(), device);
  });
}

std::int64_t halmoe_experts_cache_slots(const halmoe_experts* experts) {
  return experts != nullptr ? experts->object.cache_slots().value_or(-1) : 0;
}

halmoe_status halmoe_experts_cache_counts(halmoe_context* context, const halmoe_experts* experts,
                                          halmoe_cache_counts* counts) {
  return run("Experts", [&](const Reader& read) {
    const Experts& layer = read.required("experts", experts).object;
    read.write_counts(layer.cache_counts(read.context(context)), counts);
  });
}

std::size_t halmoe_experts_nbytes(const halmoe_experts* experts) {
  return experts != nullptr ? experts->object.nbytes() : 0;
}
