// Quantised weights, byte for byte as a GGUF file stores them.
#pragma once

#include "halmoe/context.h"
#include "halmoe/quant_format.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// A view of blocks that run along the last axis of `shape`.
class QuantizedTensor {
 public:
  /// `data` is uint8: either of `quantized_shape(shape, format)`, with each row contiguous, or
  /// contiguous and of any shape with that many bytes.
  QuantizedTensor(const ConstTensor& data, QuantFormat format, const Dims& shape);

  /// Of `quantized_shape(shape(), format())`.
  [[nodiscard]] const ConstTensor& data() const { return data_; }
  [[nodiscard]] QuantFormat format() const { return format_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }

 private:
  ConstTensor data_;
  QuantFormat format_;
  Dims shape_;
};

/// `shape`, with its last axis counted in bytes.
Dims quantized_shape(const Dims& shape, QuantFormat format);

/// Writes q8_0, q4_0 or mxfp4 blocks. `out` is uint8, of `quantized_shape(w.shape(), format)`.
void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out);

/// `out` is float32, of `w.shape()`.
void dequantize(Context& context, const QuantizedTensor& w, const Tensor& out);

}  // namespace halmoe
