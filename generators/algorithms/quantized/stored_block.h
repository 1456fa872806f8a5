// What the readers of stored formats take and give.
#pragma once

#include <functional>

#include "generators/algorithms/quantized/small_floats.h"
#include "layouts/block_panels.h"

namespace halmoe::algorithms {

using layouts::Encoding;
using layouts::Format;
using layouts::format_of;
using layouts::kStepQuads;
using layouts::kStepValues;

/// The 32-bit words of one block, wherever it lies.
struct StoredBlock {
  std::function<Expr(const Expr&)> header, body;
};

/// One quad of a step, and the factors of one of its groups as panels store them. Readers leave a
/// byte in 32 bits: a shift of bytes would bring GFNI into the kernels for VNNI.
struct Coded {
  Expr quad;
  std::array<Expr, layouts::kFactors.size()> factors;
  /// A codebook format has these in place of `quad`, which `grid_codes` then gives.
  Expr entry, flags;
};

/// Where in a block to read.
struct BlockPlace {
  Expr step, quad, group;
};

/// `bits` bits of each byte, from `first` up.
inline Expr field_of(const Expr& word, const Expr& first, int bits) {
  return (word >> cast<uint32_t>(first)) & Expr(((1U << bits) - 1) * 0x01010101);
}

namespace readers {

inline Expr bits_of(const Expr& word, const Expr& first, int bits) {
  return (word >> cast<uint32_t>(first)) & Expr((1U << bits) - 1);
}

inline Expr byte_of(const std::function<Expr(const Expr&)>& words, const Expr& index) {
  return bits_of(words(index / 4), index % 4 * 8, 8);
}

inline Expr low_half(const Expr& word) {
  return cast<uint16_t>(word);
}

inline Expr high_half(const Expr& word) {
  return cast<uint16_t>(word >> 16);
}

}  // namespace readers
}  // namespace halmoe::algorithms
