// The matmul on quantised weights, and the staging of its rows. All run inside one task.
//
// The weights stay in registers while the rows pass by, so they are decoded once for all rows. The
// sums wait in L1, where a load and a store take no time from the multipliers. Floats are strict,
// so every copy of a loop sums in the same order, and a token's bits do not depend on its batch.
#pragma once

#include "generators/algorithms/float_levels.h"
#include "generators/algorithms/int8_levels.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::schedules::cpu {

inline void slice_rows(algorithms::SliceRows& s) {
  s.out.reorder(s.slice, s.row).vectorize(s.position);
}

inline void round_rows(algorithms::RoundRows& s) {
  const LoopLevel each_step(s.out, s.step);
  s.out.reorder(s.step, s.row).vectorize(s.word, 2);
  s.words.compute_at(each_step).store_in(MemoryType::Stack);
  for (int update = 0; update < s.words.num_update_definitions(); ++update) {
    const std::vector<RVar> quads = s.words.rvars(update);
    if (quads.empty()) {
      s.words.update(update).unscheduled();
    } else {
      s.words.update(update).vectorize(quads.front());
    }
  }
  s.out.unroll(s.word);
  s.scale.compute_at(each_step).store_in(MemoryType::Register).unroll(s.group);
  s.codes.compute_at(each_step)
      .store_in(MemoryType::Register)
      .vectorize(s.position)
      .unroll(s.group);
  for (Func reduction : {s.peak, s.pair_peak, s.total}) {
    if (!reduction.defined()) continue;
    reduction.compute_at(each_step).store_in(MemoryType::Register).unroll(s.group);
    reduction.update().atomic().vectorize(reduction.rvars().front()).unroll(s.group);
  }
}

namespace detail {

/// Whether the rows pass by each part of a step in turn, or once by the whole step.
enum class Held : std::uint8_t { part, step };

/// A panel at a time, and within each step a band of rows at a time.
inline void in_panels(algorithms::BlockMatmul& s, const BlockPasses& passes, Held held) {
  const Var panel("panel");
  const Expr height = s.out.output_buffer().dim(1).extent();
  const Expr has_bands = height >= kFewestBandedRows;
  const auto in_width = [&](Stage stage, int width) {
    stage.split(s.column, panel, s.column, width, TailStrategy::RoundUp)
        .reorder(s.column, s.row, panel);
    in_vectors(stage, s.column, passes.lanes());
  };
  // Under few rows, turning the blocks is most of the work. With one vector of columns, their
  // addresses stay in registers.
  const int narrow = s.weights.stored ? passes.lanes() : passes.width();
  in_width(s.out.specialize(has_bands), passes.width());
  in_width(s.out.specialize(height == 1), narrow);
  in_width(s.out, narrow);
  s.sum.compute_at(s.out, panel).store_in(MemoryType::Stack).bound_storage(s.row, kBlockTileRows);
  in_vectors(s.sum, s.column, passes.lanes());

  const Var lane("lane");
  const Var band("band");
  const auto in_bands = [&](Stage stage, int rows) {
    in_vectors(stage, s.column, passes.lanes())
        .split(s.row, band, s.row, rows, TailStrategy::RoundUp)
        .reorder(lane, s.column, s.row, s.parts.x, band, s.parts.y, s.parts.z)
        .unroll(s.row)
        .unroll(s.parts.x);
    if (held == Held::part) stage.reorder(band, s.parts.x);
  };
  in_bands(s.sum.update().specialize(has_bands), kBandRows);
  // One row's sums stay in registers. Where decoding is the bound, the steps of a stored block are
  // unrolled too, which makes their shifts constants.
  Stage alone = s.sum.update().specialize(height == 1);
  in_bands(alone, 1);
  if (s.weights.stored && held == Held::step && !s.weights.entries.defined())
    alone.unroll(s.parts.y);
  in_bands(s.sum.update(), 1);

  passes.fuse_multiply_adds();

  algorithms::BlockWeights& w = s.weights;
  decode_factors(w, LoopLevel(s.sum, s.parts.y), passes);
  const LoopLevel each_block(s.sum, s.parts.z);
  decode_entries(w, each_block, passes);
  if (w.stored) {
    turn_blocks(w.stored->header, each_block, passes.lanes(), true);
    turn_blocks(w.stored->body, each_block, passes.lanes(), w.steps_in_block == 1);
    passes.fetch_next_columns(w.scale, algorithms::groups_of_step(*w.format),
                              1.0 * w.format->block_bytes / w.steps_in_block);
  } else if (held == Held::step) {
    passes.stream_panels_through_l2();
  } else {
    passes.stream_panels();
  }
}

}  // namespace detail

/// The registers hold one slice of the weights.
inline void matmul_blocks(algorithms::FloatBlockMatmul& s, const BlockPasses& passes) {
  detail::in_panels(s, passes, detail::Held::part);
  const LoopLevel each_slice(s.sum, s.parts.x);
  decode_levels(s.weights, each_slice, passes);
  in_registers(s.weights.floats, each_slice, passes.lanes());
  in_registers(s.part_sum, LoopLevel(s.sum, Var("band")), passes.lanes());
  in_vectors(s.part_sum.update(), s.column, passes.lanes())
      .reorder(Var("lane"), s.column, s.row, s.within)
      .unroll(s.row)
      .unroll(s.within);
}

/// The registers hold one step of the weights.
inline void matmul_blocks_int8(algorithms::Int8BlockMatmul& s, const BlockPasses& passes) {
  const int lanes = passes.lanes();
  const Var lane("lane");
  detail::in_panels(s, passes, detail::Held::step);
  const LoopLevel each_step(s.sum, s.parts.y);
  decode_levels(s.weights, each_step, passes);
  in_registers(s.level_bytes, each_step, 4 * lanes);

  in_registers(s.dot, LoopLevel(s.sum, s.parts.x), lanes);
  in_vectors(s.dot.update().atomic(), s.column, lanes)
      .reorder(s.in_group.x, lane, s.column, s.row, s.in_group.y)
      .vectorize(s.in_group.x)
      .unroll(s.row)
      .unroll(s.in_group.y);
  LoopLevel each_vector(s.dot, s.column);
  if (s.run_sum.defined()) {
    // Several runs go one row at a time, or their sums would not fit the registers too.
    const bool is_one_run = Internal::is_const_one(s.in_group.y.extent());
    in_registers(s.run_sum, is_one_run ? LoopLevel(s.dot, s.in_group.y) : LoopLevel(s.dot, s.row),
                 2 * lanes);
    in_vectors(s.run_sum.update(), s.half, 2 * lanes)
        .reorder(lane, s.half, s.row, s.in_run)
        .unroll(s.row)
        .unroll(s.in_run);
    each_vector = LoopLevel(s.run_sum, s.half);
    in_registers(s.pair_sum, each_vector, 2 * lanes);
    s.pair_sum.update().atomic(true).vectorize(s.in_pair).vectorize(s.half, 2 * lanes);
    passes.multiply_pairs_at_full_width();
  }
  passes.multiply_quads_with_avx_vnni();
  in_registers(s.codes, each_vector, lanes);
  in_registers(s.code_bytes, each_vector, 4 * lanes);
}

}  // namespace halmoe::schedules::cpu
