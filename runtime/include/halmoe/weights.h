// One matrix for each expert, however the caller holds them.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// A view, and cheap to copy.
class Weights {
 public:
  /// One tensor whose first axis is the expert.
  Weights(const ConstTensor& stacked) : source_(stacked) {}
  /// Matrices of one shape and dtype, each at its own address. This allocates: build it once.
  Weights(std::vector<ConstTensor> matrices)
      : source_(std::make_shared<const std::vector<ConstTensor>>(std::move(matrices))) {}

  // Moves copy, so that no Weights is ever empty.
  Weights(const Weights&) = default;
  Weights& operator=(const Weights&) = default;
  ~Weights() = default;

 private:
  friend internal::Access;
  using List = std::shared_ptr<const std::vector<ConstTensor>>;
  std::variant<ConstTensor, List> source_;
};

}  // namespace halmoe
