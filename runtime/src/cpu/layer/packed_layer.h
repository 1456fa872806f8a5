// What an Experts holds: packed weights, its own or shared, and float32 biases.
#pragma once

#include <vector>

#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

class PackedLayer {
 public:
  /// Shares the weights that are packed already, and packs the others.
  PackedLayer(const Call& call, const WeightsInPlace& source);

  [[nodiscard]] const LayerOperands& operands() const { return operands_; }
  /// Throws unless the call's kernels read the layout that was packed.
  void check_suits(const Call& call) const { matrices_.front()->check_suits(call); }
  [[nodiscard]] int64_t bytes() const;

 private:
  const PackedMatrices& hold(const std::shared_ptr<const PackedState>& matrices);
  void copy_bias(const Call& call, std::optional<Matrix>& bias);

  std::vector<std::shared_ptr<const PackedState>> matrices_;
  std::vector<Memory> biases_;
  LayerOperands operands_;
};

}  // namespace halmoe::internal::cpu
