// What the units share that multiply by pair panels.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

/// A Stage, which fills the rows up with zeros to the panels' depth.
inline void pad_rows(const Executor& serial, const WeightType& /*weights*/, const Matrix& x,
                     const Matrix& /*notes*/) {
  if (x.columns % PairPanels::kDepthGranule == 0) return;
  // A staged row has room for a whole vector of zeros, which is faster to write than a few.
  const int64_t end = std::max(round_up(x.columns, PairPanels::kDepthGranule),
                               x.columns + kCacheLine / size_of(x.dtype));
  fill_with_zeros(serial, x.column_block({x.columns, end}));
}

/// With the zeros that `pad_rows` wrote.
inline Piece padded(Piece piece, const PairPanels& weights) {
  piece.x.columns = weights.padded_depth();
  return piece;
}

/// In AVX-512's register tiles.
void multiply_pairs_in_vectors(const Executor& serial, auto kernel, const Piece& piece,
                               const WeightView& weights, auto buffer_of) {
  const auto& panels = weights.as<PairPanels>();
  multiply_in_registers(serial, kernel, padded(piece, panels), panels, kPairPanelWidth,
                        kAvx512Registers.tile_rows(), buffer_of);
}

}  // namespace halmoe::internal::cpu
