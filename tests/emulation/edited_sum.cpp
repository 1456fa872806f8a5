// AMX's schedule on sums that are not quite a matmul. The pass must refuse each of them.

#include "generators/algorithms/pair_panels.h"
#include "generators/support.h"
#include "schedules/cpu/units/amx/pairs.h"

namespace halmoe::generators {
namespace {

class EditedSum : public Generator<EditedSum> {
 public:
  GeneratorParam<std::string> edit{"edit", "none"};
  Input<Buffer<uint16_t, 3>> x{"x"};
  Input<Buffer<uint16_t, 4>> weights{"weights"};
  Input<Buffer<float, 3>> start{"start"};
  Output<Buffer<float, 3>> out{"out"};

  void generate() {
    const auto is = [&](const char* name) { return edit.value() == name; };
    algorithms::Matmul s;
    s.depth = RDom(0, x.dim(0).extent() / layouts::kAmxTileDepth * layouts::kAmxTileDepth);
    if (is("guarded")) s.depth.where(s.depth != 7);
    const Expr depth = is("clamped_depth") ? min(s.depth, 100) : Expr(s.depth);
    const Expr row = is("skipped_row") ? s.row + s.row / 8 : Expr(s.row);
    Expr left = algorithms::widen_factor(x(depth, row, s.tile));
    if (is("float16")) left = algorithms::widen(DType::f16, x(depth, row, s.tile));
    const Expr product = left * algorithms::unpack_half(weights, s.column, s.depth);

    const Expr first = start(s.column, s.row, s.tile);
    s.sum(s.column, s.row, s.tile) = is("shifted_start") ? first + 1.0f : first;
    const Expr sum = s.sum(s.column, s.row, s.tile);
    Expr update = sum + product;
    if (is("scaled")) update = sum + 2.0f * product;
    if (is("subtracted")) update = sum - product;
    if (is("forgotten")) update = product;
    s.sum(s.column, s.row, s.tile) = update;
    s.out(s.column, s.row, s.tile) = is("activated") ? max(sum, 0.0f) : sum;

    out = s.out;
    require_dense_rows(x, weights, start, out);
    out.dim(1).set_extent(layouts::kAmxTileSide);
    weights.dim(1).set_stride(2).dim(2).set_stride(2 * layouts::kPairPanelWidth);
    schedules::cpu::in_amx_tiles(s, schedules::cpu::AmxTiles(*this, true), layouts::kAmxTileSide);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::EditedSum, edited_sum)
