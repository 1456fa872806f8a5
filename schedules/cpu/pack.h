// Packing runs inside one task, on a block that the matmul then finds in cache.
#pragma once

#include "generators/algorithms/panels.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void pack(algorithms::Pack& s, const Target& target, int words, const ImageParam& weights,
                 const Expr& is_ragged) {
  const int step = target.natural_vector_size<float>() > 4 ? 8 : 4;
  const Expr depth = s.out.output_buffer().dim(1).extent();
  const Var block("block");
  const Var level("level");
  s.out.bound(s.position, 0, words);

  // Columns are contiguous: sweep whole rows of the source.
  const Expr by_columns = !is_ragged && weights.dim(0).stride() == 1;
  s.out.specialize(by_columns)
      .split(s.depth, block, level, 1)
      .reorder(s.position, level, block, s.panel)
      .vectorize(s.position);
  s.words.specialize(by_columns).vectorize(s.position);

  // Depth is contiguous: load a vector from each column, and transpose in registers.
  const Expr by_depth = weights.dim(1).stride() == 1 && depth >= step;
  s.out.specialize(by_depth)
      .split(s.depth, block, level, step, TailStrategy::ShiftInwards)
      .unroll(level)
      .vectorize(s.position);
  s.words.specialize(by_depth).vectorize(s.depth).unroll(s.position);

  s.out.split(s.depth, block, level, 1);
  s.words.compute_at(s.out, block).store_in(MemoryType::Register);
}

}  // namespace halmoe::schedules::cpu
