// The products of low-rank adapters, in float32.

#include "schedules/cpu/low_rank.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class NarrowRows : public Generator<NarrowRows> {
 public:
  Input<Buffer<float, 2>> x{"x"};            // (depth, row)
  Input<Buffer<float, 2>> factor{"factor"};  // (depth, rank)
  Input<float> scale{"scale"};
  Output<Buffer<float, 2>> out{"out"};  // (rank, row)

  void generate() {
    auto stages =
        algorithms::narrow_rows(x, factor, x.dim(0).extent(), factor.dim(1).extent(), scale);
    out = stages.out;
    require_dense_rows(x, factor, out);
    schedule(*this, schedules::cpu::narrow_rows, stages,
             schedules::cpu::registers_of(get_target()));
  }
};

class AddLowRank : public Generator<AddLowRank> {
 public:
  Input<Buffer<float, 3>> narrow{"narrow"};  // (depth, row, tile)
  Input<Buffer<float, 2>> wide{"wide"};      // (column, depth)
  Input<Buffer<float, 3>> start{"start"};    // As out, and may be out itself.
  Output<Buffer<float, 3>> out{"out"};       // (column, row, tile)

  void generate() {
    const Var column("column");
    const Var depth("depth");
    const Var tile("tile");
    Func shared("shared");
    shared(column, depth, tile) = wide(column, depth);
    auto stages = algorithms::matmul(narrow, shared, start, narrow.dim(0).extent());
    out = stages.out;
    allow_any_strides(narrow);
    require_dense_rows(wide, start, out);
    schedule(*this, schedules::cpu::add_low_rank, stages,
             schedules::cpu::registers_of(get_target()));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::NarrowRows, narrow_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::AddLowRank, add_low_rank)
