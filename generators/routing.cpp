// The three routing kernels. Matrices are (column, row); weights are by assignment.

#include "generators/algorithms/routing.h"
#include "generators/support.h"
#include "schedules/cpu/routing.h"

namespace halmoe::generators {
namespace {

class Gather : public Generator<Gather> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> x{"x"};
  Input<Buffer<int32_t, 1>> assignment_of_row{"assignment_of_row"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<bool> is_weighted{"is_weighted"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    x.set_type(storage_type(type));
    out.set_type(storage_type(type));
  }

  void generate() {
    auto stages = algorithms::gather(type, x, assignment_of_row, weights, is_weighted,
                                     x.dim(1).extent(), top_k);
    out = stages.out;
    require_dense_rows(x, assignment_of_row, out);
    allow_any_strides(weights);
    schedule(*this, schedules::cpu::gather, stages);
  }
};

class Scatter : public Generator<Scatter> {
 public:
  DTypeParam from{"from"}, to{"to"};
  Input<Buffer<void, 2>> routed{"routed"};
  Input<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<int> top_k{"top_k", 1, 0, INT32_MAX};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    routed.set_type(storage_type(from));
    out.set_type(storage_type(to));
  }

  void generate() {
    auto stages = algorithms::scatter(from, to, routed, row_of_assignment, weights,
                                      routed.dim(1).extent(), top_k);
    out = stages.out;
    require_dense_rows(routed, row_of_assignment, out);
    allow_any_strides(weights);
    schedule(*this, schedules::cpu::scatter, stages, routed, top_k,
             schedules::cpu::Prefetcher(*this));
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
    routed.set_type(storage_type(type));
    grad.set_type(storage_type(type));
  }

  void generate() {
    auto stages =
        algorithms::scatter_wgrad(type, routed, grad, row_of_assignment, routed.dim(0).extent(),
                                  routed.dim(1).extent(), grad.dim(1).extent(), top_k);
    out = stages.out;
    require_dense_rows(routed, grad, row_of_assignment, out);
    schedule(*this, schedules::cpu::scatter_wgrad, stages, routed,
             schedules::cpu::Prefetcher(*this));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Gather, gather)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Scatter, scatter)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ScatterWgrad, scatter_wgrad)
