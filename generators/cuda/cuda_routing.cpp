// The routing kernels on a device. Matrices are (column, row), and weights are by assignment. No
// map is trusted.

#include "generators/algorithms/gpu/planning.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/routing.h"

namespace halmoe::generators {
namespace {

using algorithms::entries_below;

/// What gather and scatter both take: rows, a map from the output's side, and weights.
template <class Kernel>
class MoveRows : public Generator<Kernel> {
 public:
  DTypeParam type{"type"};
  GeneratorParam<int> wide{"wide", 0};
  GeneratorInput<Buffer<void, 2>> rows{"rows"};
  GeneratorInput<Buffer<int32_t, 1>> map{"map"};
  GeneratorInput<Buffer<uint16_t, 2>> weights{"weights"};
  GeneratorInput<int> weights_type{"weights_type"};
  GeneratorInput<int> top_k{"top_k", 1, 1, INT32_MAX};
  GeneratorOutput<Buffer<void, 2>> out{"out"};

  void configure() {
    rows.set_type(storage_type(type));
    out.set_type(storage_type(type));
  }

 protected:
  [[nodiscard]] int lanes() const { return lanes_of(type, wide == 1); }

  void finish(const auto& written, auto& stages) {
    out = stages.out;
    schedule(*this, written, stages, lanes());
    require_rows_for(lanes(), rows, out);
    require_dense_rows(map);
    allow_any_strides(weights);
    schedules::cuda::finish(this->get_pipeline());
  }

 private:
  friend Kernel;
  MoveRows() = default;
};

class Gather : public MoveRows<Gather> {
 public:
  void generate() {
    const Expr tokens = rows.dim(1).extent();
    auto stages = algorithms::gather(type, rows, entries_below(map, tokens * top_k),
                                     any_floats(weights, weights_type),
                                     weights_type != layouts::cuda::kAbsent, tokens, top_k);
    finish(schedules::cuda::gather, stages);
  }
};

class Scatter : public MoveRows<Scatter> {
 public:
  void generate() {
    const Expr count = rows.dim(1).extent();
    auto stages = algorithms::scatter(type, type, rows, entries_below(map, count),
                                      any_floats(weights, weights_type, 1), count, top_k);
    finish(schedules::cuda::scatter, stages);
  }
};

class ScatterWgrad : public Generator<ScatterWgrad> {
 public:
  DTypeParam type{"type"};
  GeneratorParam<int> wide{"wide", 0};
  Input<Buffer<void, 2>> routed{"routed"}, grad{"grad"};
  Input<Buffer<int32_t, 1>> map{"row_of_assignment"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<float, 1>> out{"out"};

  void configure() {
    for (auto* input : {&routed, &grad}) input->set_type(storage_type(type));
  }

  void generate() {
    const int lanes = lanes_of(type, wide == 1);
    const Expr rows = routed.dim(1).extent();
    const Func padded = BoundaryConditions::constant_exterior(map, -1);
    auto stages = algorithms::scatter_wgrad(type, routed, grad, entries_below(padded, rows),
                                            routed.dim(0).extent() / lanes * lanes, rows,
                                            grad.dim(1).extent(), top_k);
    out = stages.out;
    require_rows_for(lanes, routed, grad);
    require_dense_rows(map);
    allow_any_strides(out);
    schedule(*this, schedules::cuda::scatter_wgrad, stages, lanes);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Gather, gather)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Scatter, scatter)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ScatterWgrad, scatter_wgrad)
