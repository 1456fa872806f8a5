// One matrix for each expert, however the caller holds them.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "halmoe/context.h"
#include "halmoe/packed_weights.h"
#include "halmoe/quantized.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// A view, and cheap to copy.
class Weights {
 public:
  /// One tensor whose first axis is the expert, or one matrix for a `linear` without experts.
  Weights(const ConstTensor& stacked) : source_(stacked) {}
  /// Matrices of one shape and dtype, each at its own address. This allocates: build it once.
  Weights(std::vector<ConstTensor> matrices)
      : source_(std::make_shared<const std::vector<ConstTensor>>(std::move(matrices))) {}
  /// The same two, quantised, for `linear`, `moe` and `Experts`.
  Weights(const QuantizedTensor& stacked) : source_(stacked) {}
  Weights(std::vector<QuantizedTensor> matrices)
      : source_(std::make_shared<const std::vector<QuantizedTensor>>(std::move(matrices))) {}
  /// For the same three. This one keeps its weights alive.
  Weights(const PackedWeights& packed) : source_(packed) {}

  // Moves copy, so that no Weights is ever empty.
  Weights(const Weights&) = default;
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
