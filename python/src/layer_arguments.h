// The layer's arguments, as every binding of it reads them.
#pragma once

#include "python/src/arrays/fresh_memory.h"
#include "python/src/operation.h"
#include "runtime/src/core/arithmetic.h"
#include "runtime/src/ops/adapted_experts.h"

namespace halmoe::python {

/// The view of an array that halmoe.torch has just made for a result, unless it is None.
inline std::optional<Tensor> optional_output(Operation& op, nb::handle array) {
  if (array.is_none()) return std::nullopt;
  return with_huge_pages(op.output(array, {}, {}, {}).view);
}

inline std::optional<Tensor> optional_output(Operation& op, const nb::tuple& arrays,
                                             std::size_t position) {
  return position < arrays.size() ? optional_output(op, arrays[position]) : std::nullopt;
}

/// From (gating, activation, alpha, limit), which follow the five tensors.
inline ExpertsOptions activation_options(const Operation& op, const nb::tuple& given) {
  return {.gating = op.choice<Gating>("gating", given[5], {"concat", "interleaved", "none"}),
          .activation = op.choice<Activation>(
              "activation", given[6], {"silu", "gelu", "gelu_tanh", "relu", "relu2", "gpt_oss"}),
          .alpha = op.optional_number("alpha", given[7]),
          .limit = op.optional_number("limit", given[8])};
}

struct LayerArguments {
  Weights gate_up;
  Weights down;
  ExpertsOptions options;

  /// From the tuple (gate_up, down, up, gate_up_bias, down_bias, gating, activation, alpha, limit),
  /// which precision may follow.
  LayerArguments(Operation& op, const nb::tuple& given)
      : gate_up(op.weights("gate_up", given[0])),
        down(op.weights("down", given[1])),
        options(activation_options(op, given)) {
    if (!given[2].is_none()) options.up = op.weights("up", given[2]);
    options.gate_up_bias = op.optional_tensor("gate_up_bias", given[3]);
    options.down_bias = op.optional_tensor("down_bias", given[4]);
    if (given.size() > 9) options.precision = op.precision(given[9]);
  }
};

struct BatchArguments {
  ConstTensor x;
  bool x_has_token_axes;
  ConstTensor expert_ids;
  ConstTensor weights;
  std::optional<ConstTensor> addend;
  Output out;

  /// From the tuple (x, expert_ids, weights, addend, out).
  BatchArguments(Operation& op, const nb::tuple& given)
      : x(op.tensor("x", given[0], kTokenRows)),
        x_has_token_axes(!op.token_axes().empty()),
        expert_ids(op.tensor("expert_ids", given[1], kTokenIds)),
        weights(op.tensor("weights", given[2], kTokenScores)),
        addend(op.optional_tensor("addend", given[3], kTokenRows)),
        out(x_has_token_axes ? op.output_by_token(given[4], given[0], x.dtype(), x.shape())
                             : op.output(given[4], given[0], x.dtype(), x.shape())) {
    // `out=addend` accumulates. The library wants its output apart from every input.
    if (addend && addend->data() == out.view.data() && addend->dtype() == out.view.dtype() &&
        addend->shape() == out.view.shape() && addend->strides() == out.view.strides()) {
      addend = op.copy_of(given[3], *addend);
    }
  }
};

/// From a and b of gate_up, up and down, then a list of their three scales, and from the factors'
/// gradients. Any may be None, and the last ones may be left out.
inline internal::Adapters adapters_of(Operation& op, const nb::tuple& factors,
                                      const nb::tuple& gradients) {
  const bool has_scales = factors.size() > 6 && !factors[6].is_none();
  const auto adapter = [&](const char* name, std::size_t a) -> std::optional<internal::Adapter> {
    if (a + 1 >= factors.size() || factors[a].is_none()) return std::nullopt;
    const internal::Adapter given{op.tensor(name, factors[a]), op.tensor(name, factors[a + 1]),
                                  optional_output(op, gradients, a),
                                  optional_output(op, gradients, a + 1),
                                  has_scales ? op.number("scales", factors[6][a / 2]) : 1};
    // Such an adapter, as one of rank 0, has nothing to add and no gradient to write.
    if (internal::element_count(given.a.shape()) == 0 &&
        internal::element_count(given.b.shape()) == 0)
      return std::nullopt;
    return given;
  };
  return {adapter("gate_up_lora", 0), adapter("up_lora", 2), adapter("down_lora", 4)};
}

}  // namespace halmoe::python
