// The memory behind PackedWeights: a matrix for each expert, in panels at its own bit width.
#pragma once

#include <functional>
#include <memory>

#include "halmoe/precision.h"
#include "runtime/src/core/arguments/packed_state.h"
#include "runtime/src/cpu/matmul/weights/packings.h"

namespace halmoe::internal::cpu {

class PackedMatrices : public PackedState {
 public:
  /// `shape` is [N, K] or [E, N, K], and `matrix_of(expert)` gives K x N weights in place.
  PackedMatrices(const Call& call, const Dims& shape, std::optional<Precision> precision,
                 const Packing& packing, const std::function<WeightView(int64_t)>& matrix_of);

  /// Only the CPU packs weights.
  static const PackedMatrices& of(const PackedState& state) {
    return static_cast<const PackedMatrices&>(state);
  }

  /// K x N.
  [[nodiscard]] WeightView at(int64_t expert) const {
    return packing_.view(features, source_, memory_.data() + expert * expert_bytes_);
  }
  [[nodiscard]] WeightType type() const { return type_; }
  [[nodiscard]] int64_t bytes() const { return memory_.bytes(); }

 private:
  const Packing& packing_;
  WeightView source_;  ///< For its shape and type. Its memory may be gone.
  WeightType type_;
  int64_t expert_bytes_ = 0;
  Memory memory_;
};

/// The type of `x` is not known when weights are packed, but what is packed for this serves all.
inline constexpr DType kTypeToPackFor = DType::bf16;

}  // namespace halmoe::internal::cpu
