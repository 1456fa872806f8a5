// The public routing kernels: the private ones' algorithms and schedules, behind checks.

#include "generators/algorithms/routing.h"
#include "generators/plain/support.h"
#include "schedules/cpu/plain.h"
#include "schedules/cpu/routing.h"

namespace halmoe::generators {
namespace {

void require_assignments(Internal::GeneratorBase& generator, const std::string& name,
                         const Expr& given, const Expr& tokens, const Expr& top_k) {
  generator.add_requirement(cast<int64_t>(tokens) * top_k == given, name, "has", given,
                            "entries, but must have", top_k, "for each of", tokens, "tokens");
}

class Gather : public Generator<Gather> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> x{"x"};
  Input<Buffer<int32_t, 1>> assignment_of_row{"assignment_of_row"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    x.set_type(element_type(type));
    out.set_type(element_type(type));
  }

  void generate() {
    const Expr tokens = x.dim(1).extent();
    const Expr assignments = weights.dim(0).extent();
    const Func map = checked_map(assignment_of_row, "assignment_of_row", assignments);
    auto stages =
        algorithms::gather(type, as_stored(type, x), map, weights, cast<bool>(1), tokens, top_k);
    stages.out = as_elements(type, stages.out);
    out = stages.out;

    require_dense_rows(x, assignment_of_row, out);
    allow_any_strides(weights);
    out.dim(0).set_extent(x.dim(0).extent()).dim(1).set_extent(assignment_of_row.dim(0).extent());
    require_elements(*this, x, assignment_of_row);
    require_assignments(*this, "weights", assignments, tokens, top_k);
    schedules::cpu::check_first(map);
    schedules::cpu::gather(stages);
  }
};

class Scatter : public Generator<Scatter> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> routed{"routed"};
  Input<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    routed.set_type(element_type(type));
    out.set_type(element_type(type));
  }

  void generate() {
    const Expr rows = routed.dim(1).extent();
    const Expr assignments = row_of_assignment.dim(0).extent();
    const Func map = checked_map(row_of_assignment, "row_of_assignment", rows);
    auto stages =
        algorithms::scatter(type, type, as_stored(type, routed), map, weights, rows, top_k);
    stages.out = as_elements(type, stages.out);
    out = stages.out;

    require_dense_rows(routed, row_of_assignment, out);
    allow_any_strides(weights);
    weights.dim(0).set_extent(assignments);
    out.dim(0).set_extent(routed.dim(0).extent());
    require_elements(*this, routed, row_of_assignment);
    require_assignments(*this, "row_of_assignment", assignments, out.dim(1).extent(), top_k);
    schedules::cpu::check_first(map);
    schedules::cpu::scatter(stages, routed, top_k, schedules::cpu::Prefetcher(*this));
  }
};

class ScatterWgrad : public Generator<ScatterWgrad> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> routed{"routed"};
  Input<Buffer<void, 2>> grad{"grad"};
  Input<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<float, 1>> out{"out"};

  void configure() {
    routed.set_type(element_type(type));
    grad.set_type(element_type(type));
  }

  void generate() {
    const Expr width = routed.dim(0).extent();
    const Expr rows = routed.dim(1).extent();
    const Expr tokens = grad.dim(1).extent();
    const Expr assignments = row_of_assignment.dim(0).extent();
    const Func map = checked_map(row_of_assignment, "row_of_assignment", rows);
    auto stages = algorithms::scatter_wgrad(type, as_stored(type, routed), as_stored(type, grad),
                                            map, width, rows, tokens, top_k);
    out = stages.out;

    require_dense_rows(routed, grad, row_of_assignment, out);
    grad.dim(0).set_extent(width);
    out.dim(0).set_extent(assignments);
    require_elements(*this, routed, row_of_assignment);
    require_assignments(*this, "row_of_assignment", assignments, tokens, top_k);
    schedules::cpu::check_first(map);
    schedules::cpu::scatter_wgrad(stages, routed, schedules::cpu::Prefetcher(*this));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Gather, gather)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Scatter, scatter)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ScatterWgrad, scatter_wgrad)
