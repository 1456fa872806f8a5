// Sums that are not quite what a tensor core computes. The pass must refuse each of them.

#include "generators/cuda/support.h"
#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;

class EditedTile : public Generator<EditedTile> {
 public:
  GeneratorParam<std::string> edit{"edit", "none"};
  Input<Buffer<uint16_t, 2>> x{"x"}, w{"w"};  // (depth, row or column)
  Input<int> vectors{"vectors"};
  Output<Buffer<float, 3>> out{"out"};

  void generate() {
    const auto is = [&](const char* name) { return edit.value() == name; };
    const TileShape& shape = shape_of(Tile::wgmma_small);
    algorithms::TiledMatmul s;
    const auto staged = [&](const Func& operand, const Var& line) {
      const Expr is_read = s.step * (kStepDepth / kTileLanes) + s.depth / kTileLanes < vectors;
      return select(is_read, operand(s.step * kStepDepth + s.depth, line), 0);
    };
    s.left(s.depth, s.row, s.step, s.block) = staged(x, s.row) + (is("changed_operand") ? 1 : 0);
    s.right(s.depth, s.column, s.step, s.block) = staged(w, s.column);

    s.term = RDom({{0, kStepDepth}, {0, x.dim(0).extent() / kStepDepth}}, "term");
    if (is("guarded")) s.term.where(s.term.x != 5);
    if (is("skipped_row")) s.term.where(s.row != 5);
    const Expr at = is("reversed_depth") ? kStepDepth - 1 - s.term.x : Expr(s.term.x);
    const DType type = is("float16") ? DType::f16 : DType::bf16;
    Expr product = algorithms::widen(type, s.left(at, s.row, s.term.y, s.block)) *
                   algorithms::widen(type, s.right(s.term.x, s.column, s.term.y, s.block));
    if (is("scaled")) product *= 2;
    const std::vector<Var> point{s.column, s.row, s.block};
    s.sum(point) = 0.0f;
    const Expr before = is("forgotten") ? Expr(1.0f) : s.sum(point);
    s.sum(point) = is("subtracted") ? before - product : before + product;
    s.result(point) = s.sum(point);

    s.stored = RDom({{0, shape.columns}, {0, shape.rows}, {0, vectors}}, "stored");
    s.out(point) = undef<float>();
    const std::vector<Expr> stored{s.stored.x, s.stored.y, s.stored.z};
    s.out(stored) = s.result(stored);
    out = s.out;
    require_dense_rows(x, w, out);
    const schedules::cuda::TensorCoreKernel kernel{shape, DType::bf16, {false, false}};
    schedules::cuda::tiled_matmul(s, kernel, shape.columns, lanes_of(DType::f32, true), true);
    schedules::cuda::finish_tiled(get_pipeline(), kernel, get_target(), true);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::EditedTile, edited_tile)
