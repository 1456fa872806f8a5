// Random weights of every quantised kind, with their values by the references.
#pragma once

#include <span>

#include "tests/cpp/support.h"
#include "tests/reference/planes.h"
#include "tests/reference/quantized.h"

namespace halmoe::test {

using reference::quantized_kinds;
using reference::QuantizedKind;

class QuantizedCase {
 public:
  /// With `fillers`, each row's codes are one of those bytes, over and over.
  QuantizedCase(Random& random, const QuantizedKind& kind, const Dims& shape,
                std::span<const int> fillers = {})
      : planes_(kind.block.empty() ? std::nullopt
                                   : std::optional(reference::random_planes(random, kind, shape))),
        bytes_(planes_ ? planes_->codes : reference::random_blocks(random, kind.format, shape)),
        tensor(planes_ ? planes_->tensor() : QuantizedTensor(bytes_, kind.format, shape)),
        values(values_after_filling(fillers)) {}

 private:
  std::optional<reference::Planes> planes_;
  Array bytes_;

  [[nodiscard]] Array values_after_filling(std::span<const int> fillers) const {
    const int64_t row = bytes_.shape()[bytes_.rank() - 1];
    for (int64_t i = 0; !fillers.empty() && i < bytes_.size(); ++i) {
      const int byte = fillers[i / row % fillers.size()];
      const bool is_nan = tensor.format() == QuantFormat::fp8 && byte % 128 == 127;
      bytes_.set(i, byte - (is_nan ? 1 : 0) - (bytes_.dtype() == DType::i8 ? 128 : 0));
    }
    if (planes_) return reference::dequantize(*planes_);
    reference::shrink_scales(bytes_, tensor.format());
    return reference::dequantize(bytes_, tensor.format(), tensor.shape());
  }

 public:
  QuantizedTensor tensor;
  Array values;
};

}  // namespace halmoe::test
