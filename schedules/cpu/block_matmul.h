// The matmul on quantised weights, and what feeds it. All run inside one task.
#pragma once

#include "generators/algorithms/float_levels.h"
#include "generators/algorithms/int8_levels.h"
#include "schedules/cpu/matmul.h"

namespace halmoe::schedules::cpu {

/// Transposes 4 x 4 words at a time, along four rows of the source.
inline void pack_blocks(algorithms::PackBlocks& s, int width, const Prefetcher& prefetch,
                        const ImageParam& bytes) {
  constexpr int kBlock = 4;
  const Var part("part");
  const Var four("four");
  s.words.split(s.position, part, s.position, kBlock)
      .split(s.word, four, s.word, kBlock)
      .reorder(s.position, s.word, four, s.block, part)
      .vectorize(s.position)
      .unroll(s.word)
      .unroll(four);
  s.loaded.compute_at(s.words, four)
      .store_in(MemoryType::Register)
      .vectorize(s.word)
      .unroll(s.position);
  s.headers.bound(s.position, 0, width).unroll(s.position);
  // A row is too short for the hardware to notice that it is a stream.
  prefetch.ahead(bytes, cast<int64_t>(bytes.dim(1).stride()) * (2 * kBlock));
}

inline void scale_rows(algorithms::ScaleRows& s, const layouts::BlockLayout& layout) {
  s.scaled.vectorize(s.position, layout.group_values);
  s.totals.unroll(s.kind);
  // A vector reduction of strict floats takes one value at a time, so sum in four lanes first.
  s.total.compute_at(s.totals, s.kind);
  const Var lane("lane");
  const RVar step("step");
  const RVar within("within");
  Func partial = s.total.update().split(s.within, step, within, 4).rfactor(within, lane);
  s.total.update().unroll(within);
  partial.compute_at(s.totals, s.kind).vectorize(lane).update().vectorize(lane).unroll(step);
}

inline void round_rows(algorithms::RoundRows& s, const layouts::BlockLayout& layout) {
  s.codes.vectorize(s.position, layout.group_values);
  s.totals.unroll(s.kind);
  s.peak.clone_in(s.codes).compute_at(s.codes, s.group).update().atomic().vectorize(s.within);
  for (Func reduction : {s.peak, s.total}) {
    reduction.compute_at(s.totals, s.group).update().atomic().vectorize(s.within);
  }
}

namespace detail {

inline Stage in_vectors(Stage stage, const Var& across, int lanes) {
  const Var lane("lane");
  return stage.split(across, across, lane, lanes, TailStrategy::RoundUp)
      .vectorize(lane)
      .unroll(across);
}

inline void accumulate(const algorithms::BlockMatmul& s, const Stage& stage, const RDom& over,
                       int lanes) {
  in_vectors(stage, s.column, lanes)
      .reorder(Var("lane"), s.column, s.row, over.x, over.y)
      .unroll(s.row);
}

/// Tiles of up to `most_rows` rows. As in `matmul_packed`, no loop of
/// float sums is unrolled, so that a sum keeps its order whatever the tile's shape.
inline void tile_blocks(algorithms::BlockMatmul& s, const Registers& registers,
                        const layouts::BlockLayout& layout, int most_rows) {
  const int lanes = registers.lanes(DType::f32);
  const Var strip("strip");
  const Var whole("whole");
  const Expr height = s.out.output_buffer().dim(1).extent();
  for (int rows = 1; rows <= most_rows; ++rows) {
    s.out.specialize(height == rows)
        .split(s.column, strip, s.column, widest_tile(registers, DType::f32, rows),
               TailStrategy::RoundUp)
        .split(s.row, whole, s.row, rows, TailStrategy::RoundUp)
        .reorder(s.column, s.row, strip, whole, s.tile)
        .vectorize(s.column, lanes)
        .unroll(s.column)
        .unroll(s.row);
  }
  s.out.specialize_fail("a tile has more rows than the registers hold");
  s.out.split(s.column, strip, s.column, lanes);
  s.sum.compute_at(s.out, strip).store_in(MemoryType::Stack);
  in_vectors(s.sum, s.column, lanes).unroll(s.row);
  accumulate(s, s.sum.update(0), s.groups, lanes);

  // A block's groups share the work of unpacking their scales.
  const auto for_whole_block = [&](Func& stage, const RDom& over) {
    const Var lane("lane");
    stage.compute_at(s.sum, over.y)
        .store_in(MemoryType::Stack)
        .split(s.column, s.column, lane, lanes, TailStrategy::RoundUp)
        .reorder(lane, s.group, s.column)
        .vectorize(lane)
        .unroll(s.group);
  };
  if (layout.groups() > 1) for_whole_block(s.scale, s.groups);
  if (layout.has_minimum) {
    accumulate(s, s.sum.update(1), s.minima, lanes);
    for_whole_block(s.minimum, s.minima);
  }
}

/// Levels that take several operations are decoded into L1, where their quads share the work. A
/// whole k block at once would be fewer operations, but would read memory in bursts.
inline void decode_by_groups(const algorithms::BlockMatmul& s, Func& quads, int lanes) {
  const Var lane("lane");
  quads.compute_at(s.sum, s.groups.x)
      .store_in(MemoryType::Stack)
      .split(s.column, s.column, lane, lanes, TailStrategy::RoundUp)
      .reorder(lane, s.quad, s.column)
      .vectorize(lane)
      .unroll(s.quad);
}

}  // namespace detail

/// The registers hold one group's sums.
inline void matmul_blocks(algorithms::FloatBlockMatmul& s, const Registers& registers,
                          const layouts::BlockLayout& layout, const Prefetcher& prefetch,
                          const ImageParam& words) {
  const int lanes = registers.lanes(DType::f32);
  detail::tile_blocks(s, registers, layout, registers.tile_rows());
  prefetch.ahead(words, kLongStreamLead);
  s.group_sum.compute_at(s.sum, s.groups.x).store_in(MemoryType::Register);
  detail::in_vectors(s.group_sum, s.column, lanes).unroll(s.row);
  detail::accumulate(s, s.group_sum.update(), s.levels, lanes);
  if (!layout.is_direct()) detail::decode_by_groups(s, s.quads, lanes);
}

/// The registers hold one run's sums. Its loop stays one: unrolled, the compiler would regroup the
/// integer sums, and run out of registers.
inline void matmul_blocks_int8(algorithms::Int8BlockMatmul& s, const Registers& registers,
                               const layouts::BlockLayout& layout, const Prefetcher& prefetch,
                               const ImageParam& words) {
  using detail::in_vectors;
  const int lanes = registers.lanes(DType::f32);
  const Var lane("lane");
  detail::tile_blocks(s, registers, layout, registers.int8_tile_rows());
  prefetch.ahead(words, kLongStreamLead);
  s.dot.compute_at(s.sum, s.groups.x).store_in(MemoryType::Register);
  in_vectors(s.dot, s.column, lanes).unroll(s.row);
  in_vectors(s.dot.update().atomic(), s.column, lanes)
      .reorder(s.in_group.x, lane, s.column, s.row, s.in_group.y)
      .vectorize(s.in_group.x)
      .unroll(s.row)
      .unroll(s.in_group.y);
  s.run_sum.compute_at(s.dot, s.in_group.y).store_in(MemoryType::Register);
  in_vectors(s.run_sum, s.half, 2 * lanes).unroll(s.row);
  in_vectors(s.run_sum.update(), s.half, 2 * lanes)
      .reorder(lane, s.half, s.row, s.in_run)
      .unroll(s.row);

  const LoopLevel each_quad(s.run_sum, s.in_run);
  const LoopLevel each_vector(s.run_sum, s.half);
  if (layout.is_direct()) {
    in_vectors(s.levels.compute_at(each_quad).store_in(MemoryType::Register), s.column, lanes);
  } else {
    detail::decode_by_groups(s, s.levels, lanes);
  }
  s.codes.compute_at(each_vector).store_in(MemoryType::Register).vectorize(s.column, lanes);
  for (Func bytes : {s.level_bytes, s.code_bytes}) {
    bytes.compute_at(each_vector).store_in(MemoryType::Register).vectorize(s.byte, 4 * lanes);
  }
  s.pair_sum.compute_at(each_vector).store_in(MemoryType::Register).vectorize(s.half, 2 * lanes);
  s.pair_sum.update().atomic(true).vectorize(s.in_pair).vectorize(s.half, 2 * lanes);
}

}  // namespace halmoe::schedules::cpu
