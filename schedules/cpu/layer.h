// The whole gated layer. Each stage ends before the next begins, and is split over the cores.
#pragma once

#include "generators/algorithms/layer.h"
#include "schedules/cpu/grouped.h"
#include "schedules/cpu/indices.h"

namespace halmoe::schedules::cpu {

inline void layer(algorithms::Layer& s, const Registers& registers, const Matrices& gate_up,
                  const Matrices& down, const Prefetcher& prefetch) {
  const algorithms::LayerInputs& p = s.inputs;
  const int lanes = registers.lanes(p.type);
  plan_tables(s.plan);
  s.gathered.token.compute_root();

  for (algorithms::Grouped* product : {&s.up, &s.down}) {
    if (product->by_columns) grouped_matmul(*product->by_columns, registers, p.type);
    if (product->by_depth) grouped_dots(*product->by_depth, registers);
  }
  fetch_weights(gate_up, registers, prefetch);
  fetch_weights(down, registers, prefetch);

  s.up.out.compute_root();

  // An activation takes as long as moving this many bytes.
  constexpr int kActivationCost = 32;
  const std::vector<Var> at = s.hidden.args();
  s.hidden.compute_root()
      .bound(at[0], 0, p.hidden_width)
      .vectorize(at[0], lanes, TailStrategy::GuardWithIf)
      .parallel(at[1], rows_per_task(p.hidden_width, kActivationCost), TailStrategy::GuardWithIf)
      .specialize(algorithms::is_kind(p.activation, Activation::silu));

  // A large batch's rows are multiplied and summed a slab of columns at a time, which saves memory.
  // A tile's sums stay in L1 while the token's rows stream past.
  algorithms::Scatter& scatter = s.scattered;
  constexpr int kTileColumns = 1024;
  const Expr is_small = has_short_groups({.rows = p.tokens * p.top_k, .groups = p.experts});
  const Expr slab_columns = select(is_small, p.out_width, min(p.out_width, kTileColumns));
  const Var slab("slab");
  const Var tile("tile");
  s.down.out.compute_at(scatter.out, slab).hoist_storage_root();
  scatter.out.split(scatter.column, slab, scatter.column, slab_columns, TailStrategy::GuardWithIf)
      .split(scatter.column, tile, scatter.column, kTileColumns, TailStrategy::GuardWithIf)
      .reorder(scatter.column, tile, scatter.token, slab)
      .vectorize(scatter.column, lanes, TailStrategy::GuardWithIf)
      .parallel(scatter.token, rows_per_task(slab_columns, cast<int64_t>(p.top_k) * 4),
                TailStrategy::GuardWithIf);
  scatter.sum.compute_at(scatter.out, tile)
      .bound_storage(scatter.column, kTileColumns)
      .vectorize(scatter.column, lanes, TailStrategy::GuardWithIf);
  scatter.sum.update()
      .reorder(scatter.column, scatter.slot)
      .vectorize(scatter.column, lanes, TailStrategy::GuardWithIf);
}

}  // namespace halmoe::schedules::cpu
