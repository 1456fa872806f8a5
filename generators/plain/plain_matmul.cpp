// The public grouped matmul.

#include "generators/algorithms/grouped_matmul.h"
#include "generators/plain/support.h"
#include "schedules/cpu/plain.h"

namespace halmoe::generators {
namespace {

class GroupedMm : public Generator<GroupedMm> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> x{"x"};  // (depth, row)
  Input<Buffer<void, 3>> w{"w"};  // (column, depth, group)
  Input<Buffer<int32_t, 1>> offsets{"offsets"};
  Output<Buffer<void, 2>> out{"out"};  // (column, row)

  void configure() {
    x.set_type(element_type(type));
    w.set_type(element_type(type));
    out.set_type(element_type(type));
  }

  void generate() {
    const auto registers = schedules::cpu::registers_of(get_target());
    const algorithms::GroupedShape shape{.rows = x.dim(1).extent(),
                                         .depth = x.dim(0).extent(),
                                         .columns = w.dim(0).extent(),
                                         .groups = w.dim(2).extent(),
                                         .tile_rows = registers.tile_rows(),
                                         .tile_columns = registers.tile_width(type)};
    const Func ends = checked_ends(shape);
    auto stages = algorithms::grouped_matmul(type, as_stored(type, x), as_stored(type, w), ends,
                                             shape, element_type(type));
    out = stages.out;

    require_dense_rows(x, w, offsets, out);
    w.dim(1).set_extent(shape.depth);
    offsets.dim(0).set_extent(shape.groups);
    out.dim(0).set_extent(shape.columns).dim(1).set_extent(shape.rows);
    require_elements(*this, x, w);
    add_requirement(cast<int64_t>(shape.rows) * shape.columns < Expr(int64_t{1} << 32),
                    "out must have fewer than 2^32 elements");
    schedules::cpu::check_first(ends);
    schedules::cpu::grouped_matmul(stages, registers, type);
  }

 private:
  Func checked_ends(const algorithms::GroupedShape& shape) const {
    const Var group("group");
    const Func given = BoundaryConditions::constant_exterior(offsets, 0);
    Func ends("ends");
    ends(group) = require(given(group) >= given(group - 1) && given(group) <= shape.rows,
                          given(group), "offsets at", group, "is", given(group), "but must be from",
                          given(group - 1), "to", shape.rows);
    return ends;
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::GroupedMm, grouped_mm)
