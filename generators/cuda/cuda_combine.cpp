// The end of the layer on a device, whose rows are in assignment order: their weighted sum for each
// token, and what float16 needs so that it cannot overflow on the way.

#include "generators/algorithms/gpu/planning.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/combine.h"

namespace halmoe::generators {
namespace {

using algorithms::widen;

/// `by_expert`, whose last axis becomes the assignment.
Func of_assignment(const Func& by_expert, const Func& expert_ids, const Expr& experts) {
  std::vector<Var> at(by_expert.dimensions());
  std::vector<Expr> from(at.begin(), at.end());
  from.back() = clamp(expert_ids(at.back()), 0, experts - 1);
  Func taken(by_expert.name() + "_of_assignment");
  taken(at) = by_expert(from);
  return taken;
}

Func from_float16(const Func& stored) {
  return lambda(_, widen(DType::f16, stored(_)));
}

template <class Kernel>
class Combining : public Generator<Kernel> {
 public:
  DTypeParam from{"from"}, to{"to"};
  GeneratorParam<int> wide{"wide", 0};
  GeneratorInput<Buffer<void, 2>> routed{"routed"};
  GeneratorInput<Buffer<int32_t, 1>> expert_ids{"expert_ids"};
  GeneratorInput<int> experts{"experts"};
  GeneratorInput<Buffer<uint16_t, 2>> weights{"weights"};
  GeneratorInput<int> weights_type{"weights_type"};
  GeneratorInput<Buffer<uint16_t, 3>> addend{"addend"};
  GeneratorInput<int> addend_type{"addend_type"};
  GeneratorInput<int> top_k{"top_k", 1, 0, INT32_MAX};

  void configure() {
    routed.set_type(storage_type(from));
    output().set_type(storage_type(to));
  }

 protected:
  algorithms::Scatter sum_rows() {
    const Var assignment("assignment");
    // A row with no expert is zero, so only its weight has to be masked, and nothing branches.
    has_expert(assignment) = algorithms::entries_below(expert_ids, experts)(assignment) >= 0;
    masked(assignment) =
        select(has_expert(assignment), any_floats(weights, weights_type, 1)(assignment), 0.0f);
    const Var column("column");
    const Expr within = min(assignment, routed.dim(1).extent() - 1);
    loaded_.weights(assignment) = masked(within);
    loaded_.rows(column, assignment) = routed(column, within);
    algorithms::Scatter s;
    s.slot = RDom(0, top_k, "slot");
    const Expr own = s.token * top_k + s.slot;
    s.sum(s.column, s.token) = 0.0f;
    s.sum(s.column, s.token) += loaded_.weights(own) * widen(from, loaded_.rows(s.column, own));
    return s;
  }

  void finish(algorithms::Scatter& stages, const Func& sum) {
    const std::vector<Var> at{stages.column, stages.token};
    Func total("total");
    total(at) = algorithms::narrow(to, sum(at) + any_floats(addend, addend_type)(at));
    output() = stages.out = total;
    require_dense_rows(routed, expert_ids);
    require_rows_for(lanes(), output());
    allow_any_strides(weights, addend);
    schedules::cuda::combine(stages, loaded_, lanes(), addend_type);
    schedules::cuda::finish(this->get_pipeline());
  }

  [[nodiscard]] int lanes() const { return lanes_of(from, wide == 1); }

  Func has_expert{"has_expert"}, masked{"masked"};

 private:
  friend Kernel;
  Combining() = default;

  schedules::cuda::LoadedSlots loaded_;

  /// Halide wants it declared after every input.
  auto& output() { return static_cast<Kernel*>(this)->out; }
};

class Combine : public Combining<Combine> {
 public:
  Output<Buffer<void, 2>> out{"out"};

  void generate() {
    auto stages = sum_rows();
    finish(stages, stages.sum);
  }
};

/// For float16, after `redo_hidden`.
class CombineOrRedo : public Combining<CombineOrRedo> {
 public:
  Input<Buffer<uint16_t, 3>> hidden{"hidden"};
  Input<int> hidden_type{"hidden_type"};
  Input<Buffer<float, 2>> redone{"redone"};
  Input<Buffer<uint16_t, 3>> down{"down"};  // (column, depth, expert)
  Input<Buffer<uint16_t, 3>> bias{"bias"};
  Input<int> bias_type{"bias_type"};
  Output<Buffer<void, 2>> out{"out"};

  void generate() {
    auto stages = sum_rows();
    const Var depth("depth");
    const Var row("row");
    const Func best_hidden =
        lambda(depth, row,
               select(algorithms::is_hidden_lost(routed, row), redone(depth, row),
                      any_floats(hidden, hidden_type)(depth, row)));
    const Func by_depth = lambda(depth, stages.column, row, down(stages.column, depth, row));
    auto redone_sum = algorithms::redo_sum(
        stages.sum, {.hidden = best_hidden,
                     .down = of_assignment(from_float16(by_depth), expert_ids, experts),
                     .bias = of_assignment(any_floats(bias, bias_type), expert_ids, experts),
                     .weights = masked,
                     .has_expert = has_expert,
                     .depth = redone.dim(0).extent(),
                     .top_k = top_k});
    require_dense_rows(redone);
    allow_any_strides(hidden, down, bias);
    finish(stages, redone_sum.out);
    schedules::cuda::redo_sum(stages, redone_sum, lanes());
  }
};

class RedoHidden : public Generator<RedoHidden> {
 public:
  Input<Buffer<uint16_t, 2>> routed{"routed"}, x{"x"};
  Input<Buffer<int32_t, 1>> expert_ids{"expert_ids"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Input<Buffer<uint16_t, 3>> gate{"gate"}, up{"up"};  // (depth, column, expert)
  Input<Buffer<uint16_t, 3>> gate_bias{"gate_bias"}, up_bias{"up_bias"};
  Input<int> bias_type{"bias_type"};
  Input<bool> is_gated{"is_gated"};
  Input<int> kind{"kind"};
  Input<float> alpha{"alpha"}, limit{"limit"};
  Output<Buffer<float, 2>> out{"out"};

  void generate() {
    const Var depth("depth");
    const Var row("row");
    const auto taken = [&](const Func& by_expert) {
      return of_assignment(by_expert, expert_ids, gate.dim(2).extent());
    };
    auto stages =
        algorithms::redo_hidden(routed,
                                {.x = lambda(depth, row, from_float16(x)(depth, row / top_k)),
                                 .gate = taken(from_float16(gate)),
                                 .up = taken(from_float16(up)),
                                 .gate_bias = taken(any_floats(gate_bias, bias_type)),
                                 .up_bias = taken(any_floats(up_bias, bias_type)),
                                 .depth = x.dim(0).extent(),
                                 .columns = gate.dim(1).extent(),
                                 .assignments = expert_ids.dim(0).extent(),
                                 .is_gated = is_gated},
                                {kind, alpha, limit});
    out = stages.out;
    require_dense_rows(routed, expert_ids, out);
    allow_any_strides(x, gate, up, gate_bias, up_bias);
    schedules::cuda::redo_hidden(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Combine, combine)
HALIDE_REGISTER_GENERATOR(halmoe::generators::CombineOrRedo, combine_or_redo)
HALIDE_REGISTER_GENERATOR(halmoe::generators::RedoHidden, redo_hidden)
