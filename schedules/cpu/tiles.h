// The tile budget, applied to a target and to run-time sizes.
#pragma once

#include <Halide.h>

#include "layouts/tile_budget.h"

namespace halmoe::schedules::cpu {

using namespace Halide;
using namespace layouts;

inline Registers registers_of(const Target& target) {
  if (target.arch == Target::ARM) return layouts::registers_of(Features::neon);
  if (target.has_feature(Target::AVX512_Skylake)) return layouts::registers_of(Features::avx512);
  return layouts::registers_of(target.has_feature(Target::AVX2) ? Features::avx2
                                                                : Features::baseline);
}

/// The elements in a cache line.
inline int line_elements(const OutputImageParam& buffer) {
  return 64 / buffer.type().bytes();
}

/// Rows in one task, where a row is `width` columns and each column touches `column_bytes`. A call
/// smaller than the budget is one task, and stays on the calling core.
inline Expr rows_per_task(const Expr& width, const Expr& column_bytes) {
  constexpr int kIndexBytes = 8;
  const Expr row_bytes = cast<int64_t>(width) * column_bytes + kIndexBytes;
  return max(cast<int32_t>(kTileBudget / row_bytes), 1);
}

}  // namespace halmoe::schedules::cpu
