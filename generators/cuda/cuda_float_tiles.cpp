// The matmuls of many rows in float32 arithmetic, for any card, sizes and strides of the weights.

#include "generators/cuda/work_inputs.h"
#include "schedules/cuda/float_tiles.h"

namespace halmoe::generators {
namespace {

using algorithms::FloatTiles;
using algorithms::pieces_of;

class MultiplyFloats : public OnListedRows<Generator<MultiplyFloats>> {
 public:
  DTypeParam type{"type"};
  GeneratorParam<int> transposed{"transposed", 0};  // Whether columns are adjacent, and not depths.
  Input<Buffer<float, 2>> x{"x"};                   // (depth, row)
  Input<Buffer<void, 3>> weights{"weights"};        // (column, depth, expert)
  Input<Buffer<uint16_t, 3>> bias{"bias"};
  Input<int> bias_type{"bias_type"};
  Output<Buffer<float, 2>> out{"out"};  // (column, row)

  void configure() { weights.set_type(storage_type(type)); }

  void generate() {
    const Expr columns = weights.dim(0).extent();
    const Expr depths = weights.dim(1).extent();
    const auto work = cut(columns, FloatTiles::kColumns, weights.dim(2).extent());
    FloatTiles s;
    const Expr depth = s.step * FloatTiles::kDepth + s.depth;
    const Expr read = min(depth, depths - 1);
    const Expr column = min(work.strip(s.work) * FloatTiles::kColumns + s.column, columns - 1);
    s.left(s.row, s.depth, s.step, s.work) =
        select(depth < depths, x(read, work.source(s.row, s.work)), 0);
    s.right(s.column, s.depth, s.step, s.work) = select(
        depth < depths, algorithms::widen(type, weights(column, read, work.expert(s.work))), 0);
    const Expr steps = pieces_of(depths, FloatTiles::kDepth);
    s.multiply(steps, select(work.has_expert(s.work) && work.rows(s.work) > 0, steps, 0),
               work.count());

    RDom& at = s.stored;
    const Expr row = FloatTiles::row_of(at.y, at.z);
    const Expr stored = work.strip(at.w) * FloatTiles::kColumns + FloatTiles::column_of(at.x, at.z);
    at.where(row < work.rows(at.w) && stored < columns);
    const Expr added = any_floats(bias, bias_type)(stored, work.expert(at.w));
    s.out(Var(), Var()) = undef<float>();
    s.out(stored, work.target(row, at.w)) =
        s.sum(at.x, at.y, at.z, at.w) + select(work.has_expert(at.w), added, 0);
    out = s.out;
    require_dense_rows(x, out);
    allow_any_strides(weights, bias);
    schedules::cuda::float_tiles(s, {true, transposed == 0}, get_pipeline());
  }
};

/// out(group) = transpose(x) * grad, over that group's rows.
class WgradFloats : public OnGroupedRows<Generator<WgradFloats>> {
 public:
  DTypeParam to{"to"};
  Input<Buffer<float, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Output<Buffer<void, 3>> out{"out"};            // (column of grad, column of x, group)

  void configure() { out.set_type(storage_type(to)); }

  void generate() {
    const Expr rows = x.dim(0).extent();
    const Expr columns = grad.dim(0).extent();
    const auto work = cut(rows, FloatTiles::kRows, columns, FloatTiles::kColumns);
    FloatTiles s;
    const Expr in_group = s.step * FloatTiles::kDepth + s.depth;
    const auto term = [&](const auto& operand, const Expr& uses, const Expr& index) {
      const Expr stored =
          operand(min(index, operand.dim(0).extent() - 1), work.source(in_group, uses, s.work));
      return select(in_group < work.depth(s.work), stored, 0);
    };
    s.left(s.row, s.depth, s.step, s.work) =
        term(x, x_uses, work.band(s.work) * FloatTiles::kRows + s.row);
    s.right(s.column, s.depth, s.step, s.work) =
        term(grad, grad_uses, work.strip(s.work) * FloatTiles::kColumns + s.column);
    s.multiply(pieces_of(work.positions, FloatTiles::kDepth),
               pieces_of(work.depth(s.work), FloatTiles::kDepth), work.count());

    RDom& at = s.stored;
    const Expr row = work.band(at.w) * FloatTiles::kRows + FloatTiles::row_of(at.y, at.z);
    const Expr column = work.strip(at.w) * FloatTiles::kColumns + FloatTiles::column_of(at.x, at.z);
    at.where(row < rows && column < columns);
    s.out(Var(), Var(), Var()) = undef(storage_type(to));
    s.out(column, row, work.group(at.w)) = algorithms::narrow(to, s.sum(at.x, at.y, at.z, at.w));
    out = s.out;
    require_dense_rows(x, grad);
    allow_any_strides(out);
    schedules::cuda::float_tiles(s, {false, false}, get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyFloats, float_tiled_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::WgradFloats, float_tiled_wgrad)
