// The search runs inside tasks, a step at a time, with one of its groups in each lane.
#pragma once

#include <algorithm>

#include "generators/algorithms/quantized/searched_blocks.h"
#include "layouts/search_step.h"

namespace halmoe::schedules::cpu {

using namespace Halide;

inline void quantize_by_search(algorithms::SearchedBlocks& s) {
  constexpr int kByteLanes = 16;
  const int lanes = layouts::kSearchStepValues / s.range.group_values;
  const Var step("step");
  s.out
      .split(s.block, step, s.block, layouts::kSearchStepValues / s.block_values,
             TailStrategy::RoundUp)
      .vectorize(s.index, kByteLanes);
  const LoopLevel each_step(s.out, step);
  const LoopLevel each_block(s.out, s.block);

  algorithms::ScaleSearch& search = s.search;
  const auto across_groups = [&](Func stage, const LoopLevel& level) {
    stage.compute_at(level).bound_extent(search.group, lanes).vectorize(search.group);
  };
  const auto reduce_across_groups = [&](Func stage, const LoopLevel& level, const RVar& over) {
    across_groups(stage, level);
    stage.update().reorder(search.group, over).vectorize(search.group);
  };
  across_groups(search.by_group, each_step);
  reduce_across_groups(search.summary, each_step, search.within);
  for (const algorithms::Round& round : {search.fitting, search.choosing}) {
    across_groups(round.tried, each_step);
    reduce_across_groups(round.sums, LoopLevel(round.tried, search.trial), search.within);
    reduce_across_groups(round.least, each_step, round.trials);
    reduce_across_groups(round.winner, each_step, round.trials);
  }
  if (s.units.defined()) {
    s.largest.compute_at(each_step);
    s.units.compute_at(each_step);
  }

  s.levels.compute_at(each_block).vectorize(s.index, kByteLanes);
  s.bytes.compute_at(each_block);
  for (int field = 0; field < std::ssize(s.fields); ++field) {
    const auto& [bytes, size] = s.fields[field];
    s.bytes.update(field).vectorize(bytes, std::min(size, kByteLanes));
  }
}

}  // namespace halmoe::schedules::cpu
