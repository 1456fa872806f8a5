// A matrix for each expert, float, quantised or packed, as the matmul engine takes them.
#pragma once

#include "runtime/src/core/arguments/weight_set.h"
#include "runtime/src/cpu/matmul/engine/engine.h"
#include "runtime/src/cpu/matmul/weights/packed_matrices.h"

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

}  // namespace halmoe::internal::cpu
