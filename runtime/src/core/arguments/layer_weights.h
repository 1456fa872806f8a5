// A layer's checked parameters.
#pragma once

#include <optional>

#include "halmoe/layer.h"
#include "runtime/src/core/arguments/rounding.h"
#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

/// Sizes and options, with defaults filled in.
struct LayerSpec {
  int64_t experts = 0;
  int64_t model_width = 0;
  int64_t expert_width = 0;
  Gating gating = Gating::concat;
  Activation activation = Activation::silu;
  float alpha = 0;
  float limit = 0;  ///< Infinity for none.
  std::optional<Precision> precision;
  bool batch_invariant = false;  ///< Whether a token's bits must be the same in any batch.

  [[nodiscard]] Rounding rounding(DType x) const { return rounding_for(precision, x); }

  /// Gate and up are two operands, but for interleaved ones, which are one of twice the width.
  [[nodiscard]] int input_parts() const { return gating == Gating::concat ? 2 : 1; }
  [[nodiscard]] int64_t input_columns() const {
    return expert_width * (gating == Gating::interleaved ? 2 : 1);
  }
  /// Gate and up together.
  [[nodiscard]] int64_t projected_width() const { return input_parts() * input_columns(); }
};

/// Checks the options of the activation, and fills in their defaults. The sizes are left at 0.
LayerSpec unsized_spec(const Checker& check, const ExpertsOptions& options);

/// The caller's weights where they lie. Valid while the constructor's arguments are.
class WeightsInPlace {
 public:
  WeightsInPlace(const Checker& check, const Weights& gate_up, const Weights& down,
                 const ExpertsOptions& options);

  [[nodiscard]] const LayerSpec& spec() const { return spec_; }
  /// For an Experts, whose own option overrides what packed weights promise.
  void set_batch_invariant(bool is_invariant) { spec_.batch_invariant = is_invariant; }
  /// Whether no weight is quantised or packed.
  [[nodiscard]] bool is_floats() const {
    return input(0).is_floats() && input(1).is_floats() && down_.is_floats();
  }
  /// Throws if `out` overlaps a weight or a bias.
  void check_apart(const Checker& check, Name name, const ConstTensor& out) const;
  /// Throws unless the call's kernels read the layout of the weights that are packed.
  void check_suits(const Call& call) const;

  /// The weights as the caller holds them: gate_up, then up if it is apart.
  [[nodiscard]] int input_matrices() const { return up_ ? 2 : 1; }
  [[nodiscard]] const WeightSet& input(int part) const {
    return part == 1 && up_ ? *up_ : gate_up_;
  }
  [[nodiscard]] const WeightSet& down() const { return down_; }
  [[nodiscard]] const std::optional<ConstTensor>& gate_up_bias() const {
    return options_.gate_up_bias;
  }
  [[nodiscard]] const std::optional<ConstTensor>& down_bias() const { return options_.down_bias; }

 private:
  const ExpertsOptions& options_;
  WeightSet gate_up_;
  std::optional<WeightSet> up_;
  WeightSet down_;
  LayerSpec spec_;
};

}  // namespace halmoe::internal
