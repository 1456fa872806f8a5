// A matrix for each expert, float, quantised or packed, as the matmul engine takes them.
#pragma once

#include "runtime/src/core/arguments/weight_set.h"
#include "runtime/src/cpu/matmul/engine.h"
#include "runtime/src/cpu/matmul/packed_matrices.h"

namespace halmoe::internal::cpu {

/// Valid while the constructor's argument is.
class StoredWeights {
 public:
  StoredWeights(const WeightSet& weights);
  StoredWeights(const PackedMatrices& packed) : packed_(&packed) {}

  [[nodiscard]] bool is_packed() const { return packed_ != nullptr; }
  [[nodiscard]] WeightType type() const;

  /// Weights are stored [N, K], with a row for each column of the product. This is K x N.
  [[nodiscard]] WeightView at(int64_t expert) const;

  /// Whether `transposed` gives weights that the engine has to widen.
  [[nodiscard]] bool needs_widening() const { return is_packed() || in_place_->format(); }
  /// N x K, for a backward pass.
  [[nodiscard]] Operand transposed(int64_t expert) const;
  /// What MatmulShape needs for that.
  [[nodiscard]] int64_t widened_bytes() const;

 private:
  const WeightSet* in_place_ = nullptr;  ///< Either this is null, or the next.
  const PackedMatrices* packed_ = nullptr;
};

/// The one path of a backward pass. It rounds rows only if all the weights are bfloat16 in place.
const MatmulPath& choose_backward_path(Features features,
                                       std::initializer_list<StoredWeights> weights,
                                       Rounding allowed);

}  // namespace halmoe::internal::cpu
