// The gradient of a grouped matmul's weights, on tensor cores.

#include "generators/cuda/tiled_inputs.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
using namespace algorithms;

/// out(group) = factor * transpose(x) * grad, over that group's rows.
class Wgrad : public OnGroupedRows<Tiled<Wgrad>> {
 public:
  DTypeParam to{"to"};
  /// Whether an operand's rows are sorted, and are copied in boxes.
  GeneratorParam<int> x_in_boxes{"x_in_boxes", 0}, grad_in_boxes{"grad_in_boxes", 0};
  /// (column, row, 0), or in boxes (column, row of a group, the group's first row).
  Input<Buffer<uint16_t, 3>> x{"x"}, grad{"grad"};
  Input<Buffer<float, 1>> factor{"factor"};  // For float16 alone.
  Input<bool> has_factor{"has_factor"};
  Output<Buffer<>> out{"out", UInt(32), 3};  // (word of grad's columns, column of x, group)

  void generate() {
    const int width = shape().columns;
    const auto work = cut(x.dim(0).extent(), shape().rows, grad.dim(0).extent(), width);
    const auto first_column = [&](const Expr& piece) { return work.strip(piece) * width; };
    TiledMatmul s(shape(), type, {true, true});
    const Expr top = work.band(s.work) * shape().rows;
    // The padding comes first, where it lies outside of a box's buffer and so reads as zeros.
    const Expr in_group = s.step * kStepDepth + s.depth - (-work.depth(s.work) & (kStepDepth - 1));
    s.is_in_boxes = {x_in_boxes == 1, grad_in_boxes == 1};
    const auto term = [&](int side, const ImageParam& rows, const Expr& uses, const Expr& start,
                          const Expr& index) {
      if (s.is_in_boxes.at(side)) {
        return element_or_zero(rows, {start + index, in_group, work.start(s.work)},
                               selects_instructions);
      }
      const Expr column =
          in_vector(start / kTileLanes + index / kTileLanes, index, rows.dim(0).extent());
      return select(cast<uint32_t>(in_group) < cast<uint32_t>(work.depth(s.work)),
                    rows(column, work.source(max(in_group, 0), uses, s.work), 0), 0);
    };
    s.left(s.depth, s.row, s.step, s.work) = term(0, x, x_uses, top, s.row);
    s.right(s.depth, s.column, s.step, s.work) =
        term(1, grad, grad_uses, first_column(s.work), s.column);
    s.start(s.column, s.work) = 0.0f;
    s.multiply(pieces_of(work.positions, kStepDepth), pieces_of(work.depth(s.work), kStepDepth),
               x.dim(0).extent() - top, grad.dim(0).extent() - first_column(s.work));

    TileEpilogue end(s, to, selects_instructions);
    const Func result = end.in_pairs([&](const Expr& pair, const Expr& across) {
      const Expr sum = s.sum(pair, across, s.down, s.thread, s.work);
      return type == DType::f16 ? sum * select(has_factor, factor(0), 1.0f) : sum;
    });
    const Expr row = top + s.row_of(s.down, s.thread);
    end.target(s.down, s.thread, s.work) =
        select(work.exists(s.work) && row < x.dim(0).extent(), row, -1);
    const Expr piece = end.start_storing(width, work.count(), multiprocessors);
    end.store({result}, piece, first_column, grad.dim(0).extent(), {work.group(piece)});
    out = end.out;
    require_dense_rows(x, grad, factor);
    finish(s, end, false);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Wgrad, tiled_wgrad)
