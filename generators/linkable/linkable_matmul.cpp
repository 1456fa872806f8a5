// The linkable matmuls. docs/kernels.md fixes their buffers.

#include "generators/linkable/weights.h"
#include "schedules/cpu/grouped_wgrad.h"
#include "schedules/cpu/indices.h"

namespace halmoe::generators {
namespace {

template <class Kernel>
class Multiplying : public Generator<Kernel> {
 public:
  DTypeParam type{"type"};

 protected:
  [[nodiscard]] layouts::Registers registers() const {
    return schedules::cpu::registers_of(this->get_target());
  }

  /// Rows are read from `x`, as bits, and are written to `out` by `place`. Halide takes no
  /// requirement after this.
  void multiply_rows(const Func& x, const Expr& rows, const ImageParam& w, const Func& ends,
                     auto& out, const algorithms::Placement& place) {
    const Matrices weights{.buffer = w, .depth_axis = 1};
    const Expr columns = w.dim(0).extent();
    const Var depth("depth");
    const Var row("row");
    Func result("result");
    result(std::vector<Var>(out.dimensions())) = cast(element_type(type), 0);
    auto stages =
        multiply(*this,
                 {.type = type,
                  .sizes = {.rows = rows,
                            .depth = w.dim(1).extent(),
                            .columns = columns,
                            .groups = w.dim(2).extent()},
                  .x = lambda(depth, row, algorithms::widen(type, x(depth, row))),
                  .w = as_stored(type, w),
                  .ends = ends,
                  .out = result,
                  .place = place,
                  .finish =
                      [&](const Expr& sum) {
                        return reinterpret(element_type(type), algorithms::narrow(type, sum));
                      }},
                 weights);
    out = result;
    require_dense_rows(out);
    require_order(*this, weights);
    out.dim(0).set_extent(columns);
    this->add_requirement(cast<int64_t>(rows) * columns < Expr(int64_t{1} << 32),
                          "out must have fewer than 2^32 elements");
    schedule(*this, schedules::cpu::grouped, stages, registers(), DType(type), weights,
             schedules::cpu::Prefetcher(*this));
  }

 private:
  friend Kernel;
  Multiplying() = default;
};

class GroupedMm : public Multiplying<GroupedMm> {
 public:
  Input<Buffer<void, 2>> x{"x"};  // (depth, row)
  Input<Buffer<void, 3>> w{"w"};  // (column, depth, group)
  Input<Buffer<int32_t, 1>> offsets{"offsets"};
  Output<Buffer<void, 2>> out{"out"};  // (column, row)

  void configure() { hold_elements(type, x, w, out); }

  void generate() {
    const Expr rows = x.dim(1).extent();
    require_elements(*this, x, w);
    multiply_rows(as_stored(type, x), rows, w, checked_ends(offsets, rows), out,
                  [](const Expr& row) { return std::vector<Expr>{row}; });
    require_dense_rows(x, offsets);
    w.dim(1).set_extent(x.dim(0).extent());
    offsets.dim(0).set_extent(w.dim(2).extent());
    out.dim(1).set_extent(rows);
  }
};

/// Sorts the products by their right matrix, which makes them a grouped matmul.
class GatherMm : public Multiplying<GatherMm> {
 public:
  Input<Buffer<void, 3>> lhs{"lhs"};  // (depth, row, matrix)
  Input<Buffer<void, 3>> rhs{"rhs"};  // (column, depth, matrix)
  Input<Buffer<int32_t, 1>> lhs_indices{"lhs_indices"}, rhs_indices{"rhs_indices"};
  Output<Buffer<void, 3>> out{"out"};  // (column, row, product)

  void configure() { hold_elements(type, lhs, rhs, out); }

  void generate() {
    const Expr height = lhs.dim(1).extent();
    const Expr products = rhs_indices.dim(0).extent();
    require_elements(*this, lhs, rhs, rhs_indices);
    add_requirement(cast<int64_t>(products) * height <= INT32_MAX,
                    "out must have fewer than 2^31 rows");
    const Func left = checked_map(lhs_indices, "lhs_indices", lhs.dim(2).extent(), 0);
    const Func right = checked_map(rhs_indices, "rhs_indices", rhs.dim(2).extent(), 0);
    algorithms::Plan sorted = algorithms::plan(
        right, {.assignments = products, .experts = rhs.dim(2).extent(), .rows = products});
    schedules::cpu::plan_tables(sorted);

    const auto product_of = [&](const Expr& row) {
      const Expr product = sorted.assignment_of_row(clamp(row / height, 0, products - 1));
      return unsafe_promise_clamped(product, 0, products - 1);
    };
    const auto within = [&](const Expr& row) { return clamp(row % height, 0, height - 1); };
    const Var i("i");
    const Var row("row");
    const Expr source = unsafe_promise_clamped(left(product_of(row)), 0, lhs.dim(2).extent() - 1);
    multiply_rows(lambda(i, row, as_stored(type, lhs)(i, within(row), source)), products * height,
                  rhs, lambda(i, sorted.ends(i) * height), out, [&](const Expr& of_row) {
                    return std::vector<Expr>{within(of_row), product_of(of_row)};
                  });
    require_dense_rows(lhs, lhs_indices, rhs_indices);
    rhs.dim(1).set_extent(lhs.dim(0).extent());
    lhs_indices.dim(0).set_extent(products);
    out.dim(1).set_extent(height).dim(2).set_extent(products);
  }
};

class GroupedMmWgrad : public Multiplying<GroupedMmWgrad> {
 public:
  Input<Buffer<void, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Input<Buffer<int32_t, 1>> offsets{"offsets"};
  Output<Buffer<void, 3>> out{"out"};  // (column of grad, column of x, group)

  void configure() { hold_elements(type, x, grad, out); }

  void generate() {
    const Expr rows = x.dim(1).extent();
    auto stages =
        algorithms::grouped_wgrad(type, as_stored(type, x), as_stored(type, grad), offsets,
                                  checked_ends(offsets, rows), rows, element_type(type));
    out = stages.out;
    require_dense_rows(x, grad, offsets, out);
    grad.dim(1).set_extent(rows);
    out.dim(0).set_extent(grad.dim(0).extent()).dim(1).set_extent(x.dim(0).extent());
    out.dim(2).set_extent(offsets.dim(0).extent());
    require_elements(*this, x, grad, offsets);
    schedule(*this, schedules::cpu::grouped_wgrad, stages, registers(), DType(type));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::GroupedMm, grouped_mm)
HALIDE_REGISTER_GENERATOR(halmoe::generators::GatherMm, gather_mm)
HALIDE_REGISTER_GENERATOR(halmoe::generators::GroupedMmWgrad, grouped_mm_wgrad)
