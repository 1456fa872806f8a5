/// @file
/// One matrix for each expert, however the caller holds them.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "halmoe/context.h"
#include "halmoe/packed_weights.h"
#include "halmoe/quantized.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// An operation's weights: float, quantised or packed. It is cheap to copy. Unless they are packed
/// it is a view, and their data must outlive its use.
class Weights {
 public:
  /// One tensor whose first axis is the expert, or one matrix for a `linear` without experts.
  Weights(const ConstTensor& stacked) : source_(stacked) {}
  /// Matrices of one shape and dtype, each at its own address. This allocates: build it once.
  Weights(std::vector<ConstTensor> matrices)
      : source_(std::make_shared<const std::vector<ConstTensor>>(std::move(matrices))) {}
  /// One quantised tensor or matrix, for `linear`, `moe` and `Experts`.
  Weights(const QuantizedTensor& stacked) : source_(stacked) {}
  /// Quantised matrices of one shape and format, for `linear`, `moe` and `Experts`. This allocates.
  Weights(std::vector<QuantizedTensor> matrices)
      : source_(std::make_shared<const std::vector<QuantizedTensor>>(std::move(matrices))) {}
  /// Packed weights, for `linear`, `moe` and `Experts`. It keeps them alive.
  Weights(const PackedWeights& packed) : source_(packed) {}

  /// Shares the contents. A move copies too, so that no Weights is ever empty.
  Weights(const Weights&) = default;
  /// Shares the contents of another.
  Weights& operator=(const Weights&) = default;
  ~Weights() = default;

 private:
  friend internal::Access;
  template <class Matrix>
  using List = std::shared_ptr<const std::vector<Matrix>>;
  std::variant<ConstTensor, List<ConstTensor>, QuantizedTensor, List<QuantizedTensor>,
               PackedWeights>
      source_;
};

}  // namespace halmoe
