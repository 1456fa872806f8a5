// Packing runs inside one task, on a block that the matmul then finds in cache.
#pragma once

#include "generators/algorithms/panels.h"
#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

inline void pack(algorithms::Pack& s, int words, const ImageParam& weights, const Expr& is_ragged) {
  const Expr depth = s.out.output_buffer().dim(1).extent();
  const Var block("block");
  const Var level("level");
  const Var part("part");
  const Var line("line");
  s.out.bound(s.position, 0, words);

  Func square = s.words.in();

  // Columns are contiguous: sweep a few whole rows of the source side by side.
  const Expr by_columns = !is_ragged && weights.dim(0).stride() == 1;
  s.out.specialize(by_columns)
      .split(s.depth, block, level, kStreams, TailStrategy::GuardWithIf)
      .split(s.position, line, s.position, words)
      .split(s.position, part, s.position, words)
      .reorder(s.position, part, line, level, s.panel, block)
      .vectorize(s.position);
  s.words.specialize(by_columns).vectorize(s.position);
  square.specialize(by_columns).vectorize(s.position);

  // Depth is contiguous: take a cache line from each column, and transpose it in registers. Each
  // line is read whole and at once, because columns a power of two apart evict each other. Squares
  // are 4 x 4, since the compiler finds no good shuffles for larger ones.
  constexpr int kSide = 4;
  // Shallow weights, such as a low-rank adapter's, have no whole line.
  for (const int run : {line_elements(weights), kSide}) {
    const Expr by_depth = weights.dim(1).stride() == 1 && depth >= run;
    s.out.specialize(by_depth)
        .split(s.depth, line, s.depth, run, TailStrategy::ShiftInwards)
        .split(s.depth, block, level, kSide)
        .split(s.position, part, s.position, kSide)
        .reorder(s.position, level, part, block, line)
        .unroll(level)
        .unroll(part)
        .vectorize(s.position)
        .never_partition_all();
    s.words.specialize(by_depth).reorder(s.depth, s.position).vectorize(s.depth).unroll(s.position);
    square.specialize(by_depth).vectorize(s.depth).unroll(s.position);
  }

  s.out.split(s.position, line, s.position, 1).split(s.position, part, s.position, 1);
  s.words.compute_at(s.out, line).store_in(MemoryType::Stack).reorder_storage(s.depth, s.position);
  square.compute_at(s.out, part).store_in(MemoryType::Register);
}

inline void pack_complex(algorithms::Pack& s, int width) {
  s.out.bound(s.position, 0, width).unroll(s.position).unroll(s.depth, 2, TailStrategy::RoundUp);
}

}  // namespace halmoe::schedules::cpu
