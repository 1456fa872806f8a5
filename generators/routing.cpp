// The three routing kernels. Matrices are (column, row); weights are by assignment.

#include "generators/algorithms/routing.h"
#include "generators/linkable/checks.h"
#include "schedules/cpu/routing.h"

namespace halmoe::generators {
namespace {

/// The wrapper checks a private kernel's arguments, and hands it half precision as bits. A linkable
/// kernel takes typed buffers, and checks them itself.
template <class Kernel>
class Moving : public Generator<Kernel> {
 public:
  GeneratorParam<bool> linkable{"linkable", false};

 protected:
  [[nodiscard]] Type buffer_type(DType dtype) const {
    return linkable ? element_type(dtype) : storage_type(dtype);
  }
  [[nodiscard]] Func read(DType dtype, const Func& input) const {
    return linkable ? as_stored(dtype, input) : input;
  }
  [[nodiscard]] Func written(DType dtype, const Func& result) const {
    return linkable ? as_elements(dtype, result) : result;
  }
  [[nodiscard]] Func entries(const ImageParam& map, const Expr& count) const {
    return linkable ? checked_map(map, map.name(), count) : Func(map);
  }

 private:
  friend Kernel;
  Moving() = default;
};

class Gather : public Moving<Gather> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> x{"x"};
  Input<Buffer<int32_t, 1>> assignment_of_row{"assignment_of_row"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};

  void configure() {
    x.set_type(buffer_type(type));
    if (!linkable) is_weighted_ = add_input<bool>("is_weighted");
    out_ = add_output<Buffer<>>("out", buffer_type(type), 2);
  }

  void generate() {
    const Expr tokens = x.dim(1).extent();
    const Expr assignments = weights.dim(0).extent();
    auto stages =
        algorithms::gather(type, read(type, x), entries(assignment_of_row, assignments), weights,
                           linkable ? cast<bool>(1) : Expr(*is_weighted_), tokens, top_k);
    *out_ = stages.out = written(type, stages.out);
    require_dense_rows(x, assignment_of_row, *out_);
    allow_any_strides(weights);
    if (linkable) {
      out_->dim(0)
          .set_extent(x.dim(0).extent())
          .dim(1)
          .set_extent(assignment_of_row.dim(0).extent());
      require_elements(*this, x, assignment_of_row);
      require_assignments(*this, "weights", assignments, tokens, top_k);
    }
    schedule(*this, schedules::cpu::gather, stages);
  }

 private:
  Input<bool>* is_weighted_ = nullptr;
  Output<Buffer<>>* out_ = nullptr;
};

class Scatter : public Moving<Scatter> {
 public:
  DTypeParam from{"from"}, to{"to"};
  Input<Buffer<void, 2>> routed{"routed"};
  Input<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<int> top_k{"top_k", 1, 0, INT32_MAX};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    routed.set_type(buffer_type(from));
    out.set_type(buffer_type(to));
  }

  void generate() {
    const Expr rows = routed.dim(1).extent();
    auto stages = algorithms::scatter(from, to, read(from, routed),
                                      entries(row_of_assignment, rows), weights, rows, top_k);
    out = stages.out = written(to, stages.out);
    require_dense_rows(routed, row_of_assignment, out);
    allow_any_strides(weights);
    if (linkable) {
      const Expr assignments = row_of_assignment.dim(0).extent();
      weights.dim(0).set_extent(assignments);
      out.dim(0).set_extent(routed.dim(0).extent());
      require_elements(*this, routed, row_of_assignment);
      require_assignments(*this, "row_of_assignment", assignments, out.dim(1).extent(), top_k);
    }
    schedule(*this, schedules::cpu::scatter, stages, routed, top_k,
             schedules::cpu::Prefetcher(*this));
  }
};

class ScatterWgrad : public Moving<ScatterWgrad> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> routed{"routed"};
  Input<Buffer<void, 2>> grad{"grad"};
  Input<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<float, 1>> out{"out"};

  void configure() {
    routed.set_type(buffer_type(type));
    grad.set_type(buffer_type(type));
  }

  void generate() {
    const Expr width = routed.dim(0).extent();
    const Expr rows = routed.dim(1).extent();
    const Expr tokens = grad.dim(1).extent();
    auto stages =
        algorithms::scatter_wgrad(type, read(type, routed), read(type, grad),
                                  entries(row_of_assignment, rows), width, rows, tokens, top_k);
    out = stages.out;
    require_dense_rows(routed, grad, row_of_assignment, out);
    if (linkable) {
      const Expr assignments = row_of_assignment.dim(0).extent();
      grad.dim(0).set_extent(width);
      out.dim(0).set_extent(assignments);
      require_elements(*this, routed, row_of_assignment);
      require_assignments(*this, "row_of_assignment", assignments, tokens, top_k);
    }
    schedule(*this, schedules::cpu::scatter_wgrad, stages, routed,
             schedules::cpu::Prefetcher(*this));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Gather, gather)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Scatter, scatter)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ScatterWgrad, scatter_wgrad)
