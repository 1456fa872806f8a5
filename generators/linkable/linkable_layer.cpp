// The linkable layer. docs/kernels.md fixes its buffers.

#include "generators/linkable/weights.h"
#include "schedules/cpu/layer.h"

namespace halmoe::generators {
namespace {

class Moe : public Generator<Moe> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> x{"x"};                       // (column, token)
  Input<Buffer<int32_t, 2>> expert_ids{"expert_ids"};  // (slot, token)
  Input<Buffer<float, 2>> weights{"weights"};
  Input<Buffer<void, 3>> gate_up{"gate_up"}, down{"down"};  // (depth, column, expert)
  Input<int> activation{"activation"};
  Output<Buffer<void, 2>> out{"out"};

  void configure() { hold_elements(type, x, gate_up, down, out); }

  void generate() {
    const Expr tokens = x.dim(1).extent();
    const Expr top_k = expert_ids.dim(0).extent();
    const Expr experts = down.dim(2).extent();
    const Expr hidden = down.dim(0).extent();
    const Expr width = down.dim(1).extent();
    const Matrices first{.buffer = gate_up, .depth_axis = 0};
    const Matrices second{.buffer = down, .depth_axis = 0};
    const auto by = [&](const Matrices& matrices) {
      return [&](const algorithms::GroupedProduct& product) {
        return multiply(*this, product, matrices);
      };
    };
    auto stages =
        algorithms::layer({.type = type,
                           .x = as_stored(type, x),
                           .ids = checked_map(by_assignment(expert_ids), "expert_ids", experts),
                           .weights = by_assignment(weights),
                           .gate_up = as_stored(type, gate_up),
                           .down = as_stored(type, down),
                           .tokens = tokens,
                           .top_k = top_k,
                           .experts = experts,
                           .in_width = x.dim(0).extent(),
                           .hidden_width = hidden,
                           .out_width = width,
                           .activation = activation},
                          by(first), by(second));
    out = stages.scattered.out = as_elements(type, stages.scattered.out);

    require_dense_rows(x, expert_ids, weights, out);
    require_elements(*this, x, expert_ids, down);
    require_order(*this, first);
    require_order(*this, second);
    expert_ids.dim(1).set_extent(tokens);
    weights.dim(0).set_extent(top_k).dim(1).set_extent(tokens);
    gate_up.dim(0).set_extent(x.dim(0).extent()).dim(1).set_extent(2 * hidden);
    gate_up.dim(2).set_extent(experts);
    out.dim(0).set_extent(width).dim(1).set_extent(tokens);
    add_requirement(activation >= 0 && activation <= static_cast<int>(Activation::relu2),
                    "activation is", activation, "but must be from 0 (silu) to 4 (relu2)");
    add_requirement(cast<int64_t>(tokens) * top_k * max(2 * hidden, width) <= INT32_MAX,
                    "the routed rows must have fewer than 2^31 elements");
    schedule(*this, schedules::cpu::layer, stages, schedules::cpu::registers_of(get_target()),
             first, second, schedules::cpu::Prefetcher(*this));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Moe, moe)
