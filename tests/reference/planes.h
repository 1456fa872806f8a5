// The formats whose scales lie apart from their codes, a value at a time.
#pragma once

#include <optional>

#include "tests/reference/array.h"

namespace halmoe::reference {

/// The arguments of one of QuantizedTensor's `from_` functions.
struct Planes {
  QuantFormat format;
  Array codes;
  Array scales;
  std::optional<Array> zeros = std::nullopt;
  std::optional<Array> global_scale = std::nullopt;
  /// The rows and the columns that share a scale. mxfp4 and nvfp4 are not told them.
  Dims block = {};  // NOLINT(readability-redundant-member-init): lets a list leave it out.

  [[nodiscard]] QuantizedTensor tensor() const;
};

/// GGUF's blocks, unless `block` gives the rows and the columns that share a scale apart.
struct QuantizedKind {
  QuantFormat format;
  Dims block = {};  // NOLINT(readability-redundant-member-init): lets a list leave it out.
  DType scale_type = DType::u8;
  bool has_zeros = false;
  bool has_short_last_group = false;

  /// The first width from `least` on that this kind can have.
  [[nodiscard]] int64_t width_from(int64_t least) const;
};

std::ostream& operator<<(std::ostream& stream, const QuantizedKind& kind);

/// Every format, and the shapes and types of scales that take different routes through the library.
const std::vector<QuantizedKind>& quantized_kinds();

/// Any finite codes, under scales that keep the values small. `shape` has two axes or more.
Planes random_planes(Random& random, const QuantizedKind& kind, const Dims& shape);

/// In float32.
Array dequantize(const Planes& planes);

}  // namespace halmoe::reference
