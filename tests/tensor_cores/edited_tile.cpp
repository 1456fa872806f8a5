// Sums that are not quite what a tensor core computes. The passes must refuse each of them.

#include "generators/algorithms/gpu/boxes.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/tall_matmul.h"
#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
namespace ir = Halide::Internal;

/// Edits the update of `sum`, which is sum += widen(left) * widen(right) over the depth `term.x`.
void edit_sum(const std::string& edit, const Func& sum, const RDom& term) {
  ir::Definition& update = sum.function().update(0);
  Expr& value = update.values().front();
  // Halide gives names to the parts that an update repeats.
  const Expr whole = ir::substitute_in_all_lets(value);
  const Expr before = whole.as<ir::Add>()->a;
  const Expr product = whole.as<ir::Add>()->b;
  const Expr left = product.as<ir::Mul>()->a;
  const Expr right = product.as<ir::Mul>()->b;
  const Var own = sum.args().front();
  const std::map<std::string, Expr> values{
      {"scaled", before + product * 2},
      {"subtracted", before - product},
      {"forgotten", 1.0f + product},
      {"shifted_operand", before + (left + 1) * right},
      {"reversed_depth",
       before + ir::substitute(term.x.name(), term.x.extent() - 1 - term.x, left) * right},
      {"swapped_depths", before + left * ir::substitute(term.x.name(), (term.x + 8) % 32, right)},
      {"other_element",
       before + ir::substitute(own.name(), 0, left) * ir::substitute(own.name(), 0, right)}};
  if (values.contains(edit)) value = values.at(edit);
  if (edit == "skipped_depth") update.predicate() = update.predicate() && term.x != 5;
  if (edit == "skipped_thread") update.predicate() = update.predicate() && Var("thread") != 5;
}

template <class Kernel>
class Edited : public Generator<Kernel> {
 public:
  GeneratorParam<std::string> edit{"edit", "none"};

 protected:
  [[nodiscard]] DType summed_type() const {
    return edit.value() == "float16" ? DType::f16 : DType::bf16;
  }
  [[nodiscard]] Expr copied(const Expr& element) const {
    return edit.value() == "changed_copy" ? element + 1 : element;
  }

 private:
  friend Kernel;
  Edited() = default;
};

class EditedTile : public Edited<EditedTile> {
 public:
  Input<Buffer<uint16_t, 2>> x{"x"}, w{"w"};  // (depth, row or column)
  Input<int> steps{"steps"}, works{"works"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    const TileShape& shape = shape_of(Tile::wgmma_large);
    algorithms::TiledMatmul s(shape, summed_type(), {false, false});
    s.left(s.depth, s.row, s.step, s.work) = copied(x(s.step * kStepDepth + s.depth, s.row));
    s.right(s.depth, s.column, s.step, s.work) = in_box(s.step * kStepDepth + s.depth, s.column);
    s.is_in_boxes[1] = true;
    s.start(s.column, s.work) = 0.0f;
    s.multiply(steps, steps, shape.rows, works - s.work);
    edit_sum(edit, s.sum, s.term);
    s.type = DType::bf16;

    algorithms::TileEpilogue end(s, DType::f32, true);
    const Func result = end.in_pairs([&](const Expr& pair, const Expr& across) -> Expr {
      return s.sum(pair, across, s.down, s.thread, s.work);
    });
    end.target(s.down, s.thread, s.work) = s.row_of(s.down, s.thread);
    const Expr work = end.start_storing(shape.columns, works, works);
    end.store(
        {result}, work, [&](const Expr& any) { return any * shape.columns; }, x.dim(1).extent());
    out = end.out;
    require_dense_rows(x, w, out);
    schedules::cuda::tiled_matmul(s, end, false, true);
    schedules::cuda::finish_tiled(get_pipeline(), s, get_target(), true);
  }

 private:
  [[nodiscard]] Expr in_box(const Expr& depth, const Expr& column) const {
    const auto element = [&](const Expr& first, const Expr& second) {
      return algorithms::element_or_zero(w, {first, second}, true);
    };
    if (edit.value() == "changed_box") return element(depth, column) + 1;
    if (edit.value() == "sparse_box") return element(depth, 2 * column);
    if (edit.value() == "slanted_box") return element(depth, column + depth);
    return edit.value() == "turned_box" ? element(column, depth) : element(depth, column);
  }
};

class EditedRun : public Edited<EditedRun> {
 public:
  GeneratorParam<bool> has_grid{"has_grid", false};
  Input<Buffer<uint32_t, 2>> x{"x"}, w{"w"};  // (word, row or step)
  Input<int> steps{"steps"}, rows{"rows"}, output{"output"};
  Output<Buffer<uint32_t, 2>> out{"out"};

  void generate() {
    using namespace algorithms::records;
    const RecordTileShape& shape = shape_of(RecordTile::mma_few);
    const algorithms::PairArithmetic pairs(summed_type(), true);
    DecodingMatmul s(layout_of(has_grid ? Packing::iq2_xs : Packing::q4_k), shape);
    const Var vector("vector");
    const auto rows_of = [&](const Expr& work) { return rows - work * shape.rows; };
    TallMatmul::Rows from{.rows = rows_of(s.work), .steps = steps, .most_steps = steps};
    const Expr word = vector * kVectorWords + s.word;
    from.activations(s.word, vector, s.row, s.step, s.work) =
        x(s.step * (kRecordDepth / 2) + word, s.row);
    Func records;
    records(s.word, vector, s.step, s.work) = copied(w(word, s.step));
    s.multiply(pairs, from,
               {records, shape.warps, pairs.constant(1), lambda(vector, w(vector, 0))});
    edit_sum(edit, s.sum, s.term);

    Epilogue end{.output = output, .has_bias = rows > 0};
    end.bias(s.column, s.thread, s.work) = 0.0f;
    end.find_targets(s, [](const Expr& row) { return row; });
    end.define(s, pairs, {0, 1.0f, 1.0f});
    end.store(
        s, steps, steps, rows_of,
        [](const Expr& thread, const Expr&) { return thread / kQuadLanes; }, rows);
    out = end.out;
    require_dense_rows(x, w, out);
    schedules::cuda::decoding_matmul(s, end, DType::bf16, get_pipeline(), get_target(), true);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::EditedTile, edited_tile)
HALIDE_REGISTER_GENERATOR(halmoe::generators::EditedRun, edited_run)
