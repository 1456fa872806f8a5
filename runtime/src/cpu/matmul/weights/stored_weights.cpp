#include "runtime/src/cpu/matmul/weights/stored_weights.h"

#include "runtime/src/cpu/matmul/engine/transposed.h"

namespace halmoe::internal::cpu {

StoredWeights::StoredWeights(const WeightSet& weights) {
  if (weights.packed()) {
    packed_ = &PackedMatrices::of(*weights.packed());
  } else {
    in_place_ = &weights;
  }
}

WeightType StoredWeights::type() const {
  if (is_packed()) return packed_->type();
  return in_place_->format() ? Blocks(in_place_->quantized(0)).type()
                             : WeightType::in_place(in_place_->dtype());
}

WeightView StoredWeights::at(int64_t expert) const {
  if (is_packed()) return packed_->at(expert);
  if (in_place_->format()) return Blocks(in_place_->quantized(expert));
  return in_place_->matrix(expert).transposed();
}

Operand StoredWeights::transposed(int64_t expert) const {
  if (needs_widening()) return {.weights = at(expert), .is_transposed = true};
  return {.weights = in_place_->matrix(expert)};
}

int64_t StoredWeights::widened_bytes() const {
  return needs_widening() ? transposing_bytes(type()) : 0;
}

}  // namespace halmoe::internal::cpu
