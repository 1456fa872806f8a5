// The matmul on quantised weights, and what feeds it. All run inside one task.
#pragma once

#include "generators/algorithms/block_matmul.h"
#include "schedules/cpu/matmul.h"

namespace halmoe::schedules::cpu {

/// Transposes 4 x 4 words at a time, a block of a whole panel before the next.
inline void pack_blocks(algorithms::PackBlocks& s, int width) {
  constexpr int kBlock = 4;
  const Var part("part");
  const Var four("four");
  s.words.split(s.position, part, s.position, kBlock)
      .split(s.word, four, s.word, kBlock)
      .reorder(s.position, s.word, four, part, s.block)
      .vectorize(s.position)
      .unroll(s.word)
      .unroll(part);
  s.loaded.compute_at(s.words, four)
      .store_in(MemoryType::Register)
      .vectorize(s.word)
      .unroll(s.position);
  s.headers.bound(s.position, 0, width).unroll(s.position);
}

inline void prepare_rows(algorithms::PrepareRows& s, const Registers& registers) {
  const int lanes = registers.lanes(DType::f32);
  const Var lane("lane");
  const RVar step("step");
  const RVar inner("inner");
  s.scaled.vectorize(s.position, lanes).unroll(s.position);
  s.totals.unroll(s.kind);
  Func partial = s.total.update().split(s.within, step, inner, lanes).rfactor(inner, lane);
  partial.compute_at(s.totals, s.group)
      .reorder_storage(lane, s.kind)
      .store_in(MemoryType::Register);
  partial.vectorize(lane).unroll(s.kind).update().vectorize(lane).unroll(step).unroll(s.kind);
  s.total.compute_at(s.totals, s.group).unroll(s.kind);
  s.total.update().atomic().vectorize(inner).unroll(s.kind);
}

/// As in `matmul_packed`, no loop over the depth is unrolled, so that a sum keeps its order
/// whatever the tile's shape. The registers hold one group's sums.
inline void matmul_blocks(algorithms::BlockMatmul& s, const Registers& registers,
                          const algorithms::BlockLayout& layout) {
  const int lanes = registers.lanes(DType::f32);
  const Var strip("strip");
  const Var lane("lane");
  const Var whole("whole");
  const Expr height = s.out.output_buffer().dim(1).extent();
  for (int rows = 1; rows <= registers.tile_rows(); ++rows) {
    s.out.specialize(height == rows)
        .split(s.column, strip, s.column, detail::widest_tile(registers, DType::f32, rows),
               TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, strip, whole, s.tile)
        .vectorize(s.column, lanes)
        .unroll(s.column)
        .unroll(s.row);
  }
  s.out.specialize_fail("a tile has more rows than the registers hold");
  s.out.split(s.column, strip, s.column, lanes);

  const auto in_vectors = [&](Stage stage) {
    return stage.split(s.column, s.column, lane, lanes, TailStrategy::RoundUp)
        .vectorize(lane)
        .unroll(s.column);
  };
  const auto accumulate = [&](const Stage& stage, const RDom& over) {
    in_vectors(stage).reorder(lane, s.column, s.row, over.x, over.y).unroll(s.row);
  };
  s.sum.compute_at(s.out, strip).store_in(MemoryType::Stack);
  in_vectors(s.sum).unroll(s.row);
  accumulate(s.sum.update(0), s.groups);
  s.group_sum.compute_at(s.sum, s.groups.x).store_in(MemoryType::Register);
  in_vectors(s.group_sum).unroll(s.row);
  accumulate(s.group_sum.update(), s.levels);

  if (!layout.is_direct()) {
    s.quads.compute_at(s.sum, s.groups.x).store_in(MemoryType::Stack);
    s.quads.split(s.column, s.column, lane, lanes, TailStrategy::RoundUp)
        .reorder(lane, s.quad, s.column)
        .vectorize(lane)
        .unroll(s.quad);
  }
  // A block's groups share the work of unpacking their scales.
  const auto for_whole_block = [&](Func& stage, const RDom& over) {
    stage.compute_at(s.sum, over.y)
        .store_in(MemoryType::Stack)
        .split(s.column, s.column, lane, lanes, TailStrategy::RoundUp)
        .reorder(lane, s.group, s.column)
        .vectorize(lane)
        .unroll(s.group);
  };
  if (layout.groups() > 1) for_whole_block(s.scale, s.groups);
  if (layout.has_minimum) {
    accumulate(s.sum.update(1), s.minima);
    for_whole_block(s.minimum, s.minima);
  }
}

}  // namespace halmoe::schedules::cpu
