// The loops that the units' matmuls on quantised weights share. They run inside one task.
//
// The weights stay in registers while the rows pass by, so they are decoded once for all rows. The
// sums wait in L1, where a load and a store take no time from the multipliers. Floats are strict,
// so every copy of a loop sums in the same order, and a token's bits do not depend on its batch.
#pragma once

#include "generators/algorithms/quantized/block_matmul.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::schedules::cpu {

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

}  // namespace halmoe::schedules::cpu
