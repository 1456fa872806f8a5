// What the generators of the tiled matmuls share. Operands are bfloat16 or float16, and all
// addresses, widths and strides are multiples of 16 bytes. Outputs are (word, row).
#pragma once

#include "generators/algorithms/gpu/boxes.h"
#include "generators/cuda/work_inputs.h"
#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::generators {

template <class Kernel>
class Tiled : public Generator<Kernel> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  using Tile = layouts::cuda::Tile;

  GeneratorParam<Tile> tile{
      "tile",
      Tile::mma,
      {{"mma", Tile::mma}, {"wgmma_small", Tile::wgmma_small}, {"wgmma_large", Tile::wgmma_large}}};
  DTypeParam type{"type"};
  GeneratorParam<bool> selects_instructions{"selects_instructions", true};
  GeneratorInput<int> multiprocessors{"multiprocessors", 1, 1, INT32_MAX};

 protected:
  [[nodiscard]] const layouts::cuda::TileShape& shape() const { return shape_of(tile); }

  void finish(algorithms::TiledMatmul& s, algorithms::TileEpilogue& end, bool is_long) {
    require_dense_rows(end.out.output_buffers().front());
    schedules::cuda::tiled_matmul(s, end, is_long, selects_instructions);
    schedules::cuda::finish_tiled(this->get_pipeline(), s, this->get_target(), selects_instructions,
                                  !is_long && end.to != DType::f32);
  }

 private:
  friend OnListedRows<Tiled>;
  friend OnGroupedRows<Tiled>;
  Tiled() = default;
};

template <class Kernel>
class Projecting : public OnListedRows<Tiled<Kernel>> {
 public:
  /// Weights are (column, depth, expert) if so, and otherwise (depth, column, expert).
  GeneratorParam<int> transposed{"transposed", 0};
  /// Without the passes, the tile that has boxes would not fit in shared memory.
  GeneratorParam<bool> tests_boxes{"tests_boxes", false};
  GeneratorInput<Buffer<uint16_t, 2>> x{"x"};  // (depth, row)
  GeneratorInput<Buffer<uint16_t, 3>> weights{"weights"};
  GeneratorInput<Buffer<float, 2>> bias{"bias"};  // (column, expert)
  GeneratorInput<bool> has_bias{"has_bias"};

 protected:
  using TiledMatmul = algorithms::TiledMatmul;
  using TileEpilogue = algorithms::TileEpilogue;
  using Gate = layouts::cuda::Gate;
  static constexpr int kPanelColumns = TiledMatmul::kLineLanes;
  static constexpr int kTileLanes = layouts::cuda::kTileLanes;
  static constexpr int kStepDepth = layouts::cuda::kStepDepth;

  TiledMatmul cut_into_strips(Gate gate = Gate::none) {
    gate_ = gate;
    total_ = gate == Gate::interleaved ? columns() / 2 : columns();
    width_ = this->shape().columns / (gate == Gate::none ? 1 : 2);
    work_ = this->cut(total_, width_, weights.dim(2).extent());
    TiledMatmul s(this->shape(), this->type, {false, transposed == 1});
    s.is_in_boxes[1] = s.shape.is_persistent || tests_boxes;
    return s;
  }
  [[nodiscard]] Expr columns() const { return weights.dim(transposed == 1 ? 0 : 1).extent(); }
  [[nodiscard]] Expr expert(const TiledMatmul& s) const { return work_.expert(s.work); }

  /// Which column of the weights a column of the tile is. Where gate and up lie apart, they take
  /// turns in panels, so that a thread has both sums of a column.
  [[nodiscard]] Expr column_of(const TiledMatmul& s) const {
    return algorithms::in_vector(first_read(s) / kTileLanes + in_strip(s) / kTileLanes, s.column,
                                 columns());
  }

  /// That column of `matrices`, at the step's depth.
  [[nodiscard]] Expr weight(const TiledMatmul& s, const ImageParam& matrices) const {
    const auto at = [&](const Expr& its_depth, const Expr& column) {
      return transposed == 1 ? std::vector{column, its_depth, expert(s)}
                             : std::vector{its_depth, column, expert(s)};
    };
    if (!s.is_in_boxes[1])
      return select(is_within_depth(s), matrices(at(depth(s), column_of(s))), 0);
    return algorithms::element_or_zero(
        matrices, at(s.step * kStepDepth + s.depth, first_read(s) + in_strip(s)),
        this->selects_instructions);
  }

  /// Needs `s.right`. The sums start as `bias_term`.
  void multiply(TiledMatmul& s, const Expr& bias_term) {
    const Expr is_expert = work_.has_expert(s.work);
    const Expr rows = work_.rows(s.work);
    const Expr steps = algorithms::pieces_of(x.dim(0).extent(), kStepDepth);
    s.left(s.depth, s.row, s.step, s.work) =
        select(s.row < rows && is_within_depth(s), x(depth(s), work_.source(s.row, s.work)), 0);
    s.start(s.column, s.work) = select(has_bias, select(is_expert, bias_term, 0.0f), 0.0f);
    s.multiply(steps, select(is_expert && rows > 0, steps, 0), rows,
               algorithms::pieces_of(total_ - first_column(s.work), kPanelColumns) *
                   (kPanelColumns * s.shape.columns / width_));
    require_dense_rows(x, weights, bias);
  }

  [[nodiscard]] Expr first_column(const Expr& work) const { return work_.strip(work) * width_; }
  /// Any row of the output, for one that is padding.
  [[nodiscard]] Expr own_row(const TiledMatmul& s) const {
    return work_.target(s.row_of(s.down, s.thread), s.work);
  }

  [[nodiscard]] Expr own_position(const TiledMatmul& s) const {
    return work_.position(s.row_of(s.down, s.thread), s.work);
  }

  /// Returns the piece of work that `end` stores.
  Expr start_storing(const TiledMatmul& s, TileEpilogue& end, const Expr& row) {
    end.target(s.down, s.thread, s.work) =
        select(s.row_of(s.down, s.thread) < work_.rows(s.work), row, -1);
    return end.start_storing(width_, work_.count(), this->multiprocessors);
  }

  void store(TiledMatmul& s, TileEpilogue& end, const std::vector<Func>& results, bool is_long,
             GeneratorOutput<Buffer<>>& out) {
    end.store(
        results, start_storing(s, end, own_row(s)),
        [&](const Expr& any) { return first_column(any); }, total_);
    out = end.out;
    this->finish(s, end, is_long);
    s.sum.specialize(has_bias);
  }

 private:
  friend Kernel;
  Projecting() = default;

  [[nodiscard]] Expr first_read(const TiledMatmul& s) const {
    return work_.strip(s.work) * (gate_ == Gate::apart ? width_ : s.shape.columns);
  }
  [[nodiscard]] Expr in_strip(const TiledMatmul& s) const {
    if (gate_ != Gate::apart) return {s.column};
    return s.column / (2 * kPanelColumns) * kPanelColumns + s.column % kPanelColumns;
  }

  static Expr depth_vector(const TiledMatmul& s) {
    return s.step * (kStepDepth / kTileLanes) + s.depth / kTileLanes;
  }
  /// The instruction that copies reads nothing past the last depth.
  [[nodiscard]] Expr depth(const TiledMatmul& s) const {
    if (this->selects_instructions) return s.step * kStepDepth + s.depth;
    return algorithms::in_vector(depth_vector(s), s.depth, x.dim(0).extent());
  }
  [[nodiscard]] Expr is_within_depth(const TiledMatmul& s) const {
    return depth_vector(s) < x.dim(0).extent() / kTileLanes;
  }

  Gate gate_ = Gate::none;
  /// A piece of work writes `width_` of the output's `total_` columns.
  Expr total_;
  int width_ = 0;
  algorithms::ProjectionWork work_;
};

}  // namespace halmoe::generators
