/// @file
/// The way back from PackedWeights to exactly the values that were packed. The outputs are on the
/// host, wherever the weights are. For weights on a device, a call waits for the context's stream.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/packed_weights.h"
#include "halmoe/quant_format.h"

namespace halmoe {

/// How packed weights unpack into codes and scales, as QuantizedTensor's `from_` functions take.
struct UnpackedLayout {
  /// fp8, mxfp4, nvfp4, int4 or int8. q4_0 and q8_0 unpack as the last two.
  QuantFormat format;
  /// uint8 stands for the bits of mxfp4's and nvfp4's scales.
  DType scale_type;
  /// The columns of a row that share a scale. It may be less than in the original weights.
  std::int64_t group_size;
  /// Whether there are zero points.
  bool has_zeros;
};

/// Where `unpack` writes weights of shape [..., N, K], in groups of g columns.
struct UnpackedPlanes {
  /// [..., N, K] for 8 bits, and [..., N, K/2] for 4. They are int8 for int8, and else uint8.
  Tensor codes;
  /// [..., N, ceil(K / g)].
  Tensor scales;
  /// Of the shape of `scales` and the dtype of `codes`, if the layout `has_zeros`.
  std::optional<Tensor> zeros;
  /// float32 [...], for nvfp4 alone.
  std::optional<Tensor> global_scale;
};

/// Unset for weights that unpack only as floats: floats themselves, ragged weights, and the GGUF
/// formats other than q8_0, q4_0 and mxfp4.
std::optional<UnpackedLayout> unpacked_layout(const PackedWeights& w);

/// Writes the values of `w` into `out`, which has its shape. They are exact in float32, and in the
/// dtype of floats that were packed.
void unpack(Context& context, const PackedWeights& w, const Tensor& out);

/// Writes the codes and the scales of `w`, which must have an `unpacked_layout`.
void unpack(Context& context, const PackedWeights& w, const UnpackedPlanes& out);

}  // namespace halmoe
