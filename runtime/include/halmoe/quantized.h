/// @file
/// Quantised weights, byte for byte as a GGUF file or a safetensors checkpoint stores them.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/quant_format.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// The weights that share a scale which lies apart from them.
struct ScaleBlock {
  std::int64_t rows = 1;     ///< The rows of the block.
  std::int64_t columns = 1;  ///< The columns of the block.
};

/// A view of GGUF blocks that run along the last axis of `shape`, or of codes and their scales.
///
/// Codes have contiguous rows, and are uint8 in every format but int8. Of two 4-bit codes the low
/// one is the even column. Scales may have any strides. A float scale is float32, float16 or
/// bfloat16.
class QuantizedTensor {
 public:
  /// Views GGUF blocks as values of `shape`. `data` is uint8: either of
  /// `quantized_shape(shape, format)`, with each row contiguous, or contiguous and of any shape
  /// with that many bytes.
  QuantizedTensor(const ConstTensor& data, QuantFormat format, const Dims& shape);

  /// Views FP8: weight = value * scale. `values` [..., N, K] are the bits of e4m3fn. `scales`
  /// [..., ceil(N / rows), ceil(K / columns)] are floats, or uint8 for 2^(scale - 127). `block` may
  /// be left out where the shapes give 1, a whole axis or a power of two.
  static QuantizedTensor from_fp8(const ConstTensor& values, const ConstTensor& scales,
                                  std::optional<ScaleBlock> block = std::nullopt);
  /// Views MXFP4: weight = e2m1(code) * 2^(scale - 127). `codes` are [..., N, K/2] or
  /// [..., N, K/32, 16], and `scales` uint8 [..., N, K/32].
  static QuantizedTensor from_mxfp4(const ConstTensor& codes, const ConstTensor& scales);
  /// Views NVFP4: weight = e2m1(code) * scale * global_scale. `codes` are [..., N, K/2], `scales`
  /// [..., N, K/16] the bits of e4m3fn, and `global_scale` a float for each matrix, or one for all.
  static QuantizedTensor from_nvfp4(const ConstTensor& codes, const ConstTensor& scales,
                                    const ConstTensor& global_scale);
  /// Views int4: weight = (code - zero) * scale. `codes` are [..., N, K/2], `scales` floats
  /// [..., N, ceil(K / g)], and `zeros` uint8 of that shape. Without them, each zero is 8.
  /// `group_size` is g, and may be left out where that divides K.
  static QuantizedTensor from_int4(const ConstTensor& codes, const ConstTensor& scales,
                                   const std::optional<ConstTensor>& zeros = std::nullopt,
                                   std::optional<std::int64_t> group_size = std::nullopt);
  /// Views int8: weight = (code - zero) * scale. `codes` are int8 [..., N, K], `scales` floats
  /// [..., N, ceil(K / g)], and `zeros` int8 of that shape. Without them, each zero is 0.
  /// `group_size` is g, and may be left out where that divides K.
  static QuantizedTensor from_int8(const ConstTensor& codes, const ConstTensor& scales,
                                   const std::optional<ConstTensor>& zeros = std::nullopt,
                                   std::optional<std::int64_t> group_size = std::nullopt);

  /// One entry of the first axis, such as an expert. With scales apart, it must be a matrix or
  /// more.
  [[nodiscard]] QuantizedTensor operator[](std::int64_t index) const;

  /// Blocks, of `quantized_shape(shape(), format())`. With scales apart, the rows of codes.
  [[nodiscard]] const ConstTensor& data() const { return data_; }
  /// How the values are stored.
  [[nodiscard]] QuantFormat format() const { return format_; }
  /// The shape of the values, not of their bytes.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  /// Where its arrays are. An operation refuses arrays that are not all on its device.
  [[nodiscard]] Device device() const { return data_.device(); }
  /// The scales that lie apart from the codes. Unset where blocks hold their own.
  [[nodiscard]] const std::optional<ConstTensor>& scales() const { return scales_; }
  /// The zero points of int4 or int8, if any were given.
  [[nodiscard]] const std::optional<ConstTensor>& zeros() const { return zeros_; }
  /// The scale of each whole matrix, for nvfp4 alone.
  [[nodiscard]] const std::optional<ConstTensor>& global_scale() const { return global_scale_; }
  /// The rows and the columns that share one of scales().
  [[nodiscard]] ScaleBlock scale_block() const { return block_; }

 private:
  QuantizedTensor(const ConstTensor& codes, QuantFormat format, const Dims& shape,
                  const ConstTensor& scales, ScaleBlock block);
  static QuantizedTensor from_integers(QuantFormat format, const ConstTensor& codes,
                                       const ConstTensor& scales,
                                       const std::optional<ConstTensor>& zeros,
                                       std::optional<std::int64_t> group_size);

  ConstTensor data_;
  QuantFormat format_;
  Dims shape_;
  std::optional<ConstTensor> scales_, zeros_, global_scale_;
  ScaleBlock block_;
};

/// `shape`, with its last axis counted in bytes: of blocks, or of codes where GGUF has no blocks.
Dims quantized_shape(const Dims& shape, QuantFormat format);

/// The shape of the scales that `quantize` writes for fp8: one for each 128 x 128 of the last two
/// axes, and for what is left at their edges. No other format is written with scales apart.
Dims quantized_scales_shape(const Dims& shape, QuantFormat format);

/// Rounds `w` to q8_0, q4_0, q5_0, q4_k, q5_k, q6_k or mxfp4 blocks along its last axis. `out` is
/// uint8, of `quantized_shape(w.shape(), format)`.
void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out);

/// Writes fp8, as `QuantizedTensor::from_fp8(out, scales)` reads it. `scales` is float32, of
/// `quantized_scales_shape(w.shape(), format)`.
void quantize(Context& context, const ConstTensor& w, QuantFormat format, const Tensor& out,
              const Tensor& scales);

/// Writes the exact values of `w` into `out`, which is float32, of `w.shape()`.
void dequantize(Context& context, const QuantizedTensor& w, const Tensor& out);

}  // namespace halmoe
