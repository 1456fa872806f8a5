// The matmuls of floats on tensor cores. Operands are bfloat16 or float16, and all addresses,
// widths and strides are multiples of 16 bytes. Outputs are (word, row).

#include "generators/algorithms/activation.h"
#include "generators/cuda/work_inputs.h"
#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
using algorithms::in_vector;
using algorithms::pieces_of;
using algorithms::TiledMatmul;
using algorithms::TileEpilogue;

constexpr int kStepVectors = kStepDepth / kTileLanes;

template <class Kernel>
class Tiled : public Generator<Kernel> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  GeneratorParam<Tile> tile{
      "tile",
      Tile::mma,
      {{"mma", Tile::mma}, {"wgmma_small", Tile::wgmma_small}, {"wgmma_large", Tile::wgmma_large}}};
  DTypeParam type{"type"};
  GeneratorParam<bool> selects_instructions{"selects_instructions", true};
  GeneratorInput<int> multiprocessors{"multiprocessors", 1, 1, INT32_MAX};

 protected:
  [[nodiscard]] const TileShape& shape() const { return shape_of(tile); }

  void finish(TiledMatmul& s, TileEpilogue& end, bool is_long) {
    require_dense_rows(end.out.output_buffers().front());
    schedules::cuda::tiled_matmul(s, end, is_long, selects_instructions);
    schedules::cuda::finish_tiled(this->get_pipeline(), s, this->get_target(),
                                  selects_instructions);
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
  GeneratorInput<Buffer<uint16_t, 2>> x{"x"};  // (depth, row)
  GeneratorInput<Buffer<uint16_t, 3>> weights{"weights"};
  GeneratorInput<Buffer<float, 2>> bias{"bias"};  // (column, expert)
  GeneratorInput<bool> has_bias{"has_bias"};

 protected:
  /// A piece of work writes `width` of the output's `total` columns.
  TiledMatmul cut_into_strips(const Expr& total, int width) {
    total_ = total;
    width_ = width;
    work_ = this->cut(total, width, weights.dim(2).extent());
    return {this->shape(), this->type, {false, transposed == 1}};
  }
  [[nodiscard]] Expr columns() const { return weights.dim(transposed == 1 ? 0 : 1).extent(); }
  [[nodiscard]] Expr expert(const TiledMatmul& s) const { return work_.expert(s.work); }

  /// The column of the weights, where a strip has `width` of them, and a wider tile repeats those.
  [[nodiscard]] Expr column_of(const TiledMatmul& s, int width) const {
    const Expr vector = work_.strip(s.work) * (width / kTileLanes) + s.column % width / kTileLanes;
    return in_vector(vector, s.column, columns());
  }

  /// A column of `matrices` at the step's depth.
  [[nodiscard]] Expr weight(const TiledMatmul& s, const Func& matrices, const Expr& column) const {
    const Expr stored = transposed == 1 ? matrices(column, depth(s), expert(s))
                                        : matrices(depth(s), column, expert(s));
    return select(is_within_depth(s), stored, 0);
  }

  /// Needs `s.right`. The sums start as `bias_term`.
  void multiply(TiledMatmul& s, const Expr& bias_term) {
    const Expr is_expert = work_.has_expert(s.work);
    const Expr rows = work_.rows(s.work);
    const Expr steps = pieces_of(x.dim(0).extent(), kStepDepth);
    s.left(s.depth, s.row, s.step, s.work) =
        select(s.row < rows && is_within_depth(s), x(depth(s), work_.source(s.row, s.work)), 0);
    s.start(s.column, s.work) = select(has_bias, select(is_expert, bias_term, 0.0f), 0.0f);
    s.multiply(steps, select(is_expert && rows > 0, steps, 0), rows);
    require_dense_rows(x, weights, bias);
  }

  void store(TiledMatmul& s, TileEpilogue& end, const std::vector<Func>& results, bool is_long,
             GeneratorOutput<Buffer<>>& out) {
    const Expr row = s.row_of(s.down, s.thread);
    end.target(s.down, s.thread, s.work) =
        select(row < work_.rows(s.work), work_.target(row, s.work), -1);
    const Expr work = end.start_storing(width_, work_.count(), this->multiprocessors);
    end.store(results, work, [&](const Expr& any) { return work_.strip(any) * width_; }, total_);
    out = end.out;
    this->finish(s, end, is_long);
    s.sum.specialize(has_bias);
  }

 private:
  friend Kernel;
  Projecting() = default;

  static Expr depth_vector(const TiledMatmul& s) {
    return s.step * kStepVectors + s.depth / kTileLanes;
  }
  /// The instruction that copies reads nothing past the last depth.
  [[nodiscard]] Expr depth(const TiledMatmul& s) const {
    if (this->selects_instructions) return s.step * kStepDepth + s.depth;
    return in_vector(depth_vector(s), s.depth, x.dim(0).extent());
  }
  [[nodiscard]] Expr is_within_depth(const TiledMatmul& s) const {
    return depth_vector(s) < x.dim(0).extent() / kTileLanes;
  }

  Expr total_;
  int width_ = 0;
  algorithms::ProjectionWork work_;
};

class Multiply : public Projecting<Multiply> {
 public:
  DTypeParam to{"to"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    TiledMatmul s = cut_into_strips(columns(), shape().columns);
    const Expr column = column_of(s, shape().columns);
    s.right(s.depth, s.column, s.step, s.work) = weight(s, weights, column);
    multiply(s, bias(column, expert(s)));
    TileEpilogue end(s, to, selects_instructions);
    const Func result = end.in_pairs([&](const Expr& pair, const Expr& across) -> Expr {
      return s.sum(pair, across, s.down, s.thread, s.work);
    });
    store(s, end, {result}, false, out);
  }
};

/// The layer's first product, with its activation. If it `saves`, two more outputs get the
/// pre-activations of the gate and of the up, which are the same if there is no gate.
template <bool saves>
class MultiplyAndActivate : public Projecting<MultiplyAndActivate<saves>> {
  using Base = Projecting<MultiplyAndActivate>;
  using Base::bias, Base::column_of, Base::columns, Base::expert, Base::shape, Base::weight;

 public:
  GeneratorParam<Gate> gate{
      "gate",
      Gate::apart,
      {{"none", Gate::none}, {"apart", Gate::apart}, {"interleaved", Gate::interleaved}}};
  GeneratorInput<Buffer<uint16_t, 3>> up{"up"};
  GeneratorInput<Buffer<float, 2>> up_bias{"up_bias"};
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"}, limit{"limit"};
  GeneratorOutput<Buffer<>> out{"out", std::vector(saves ? 3 : 1, UInt(32)), 2};

  void generate() {
    const int width = shape().columns / parts();
    const bool is_interleaved = gate == Gate::interleaved;
    TiledMatmul s = this->cut_into_strips(is_interleaved ? columns() / 2 : columns(), width);
    // Where they lie apart, the tile's first half is the gate, so a thread has both sums of a
    // column.
    const Expr column = column_of(s, is_interleaved ? shape().columns : width);
    const Expr is_up = gate == Gate::apart ? s.column >= width : Halide::Internal::const_false();
    s.right(s.depth, s.column, s.step, s.work) =
        select(is_up, weight(s, up, column), weight(s, this->weights, column));
    this->multiply(s, select(is_up, up_bias(column, expert(s)), bias(column, expert(s))));
    require_dense_rows(up, up_bias);

    const auto part = [&](int which) {
      return [&, which](const Expr& pair, const Expr& across) -> Expr {
        return s.sum(pair, across + which * width / 8, s.down, s.thread, s.work);
      };
    };
    const auto activated = [&](const Expr& of_gate, const Expr& of_up) {
      return algorithms::gated_activation(of_gate, of_up, {kind, alpha, limit},
                                          algorithms::sigmoid_on_device);
    };
    TileEpilogue end(s, this->type, this->selects_instructions);
    std::vector<Func> results;
    if (is_interleaved) {
      results = {end.one_by_one(
          [&](const Expr& across) { return activated(part(0)(0, across), part(0)(1, across)); })};
    } else {
      results = {end.in_pairs([&](const Expr& pair, const Expr& across) {
        return activated(part(0)(pair, across), parts() == 2 ? part(1)(pair, across) : 1.0f);
      })};
    }
    if (saves) {
      results.push_back(end.in_pairs(part(0)));
      results.push_back(parts() == 2 ? end.in_pairs(part(1)) : results.back());
    }
    this->store(s, end, results, true, out);
    schedules::cuda::by_activation(end.stages.front(), kind);
  }

 private:
  [[nodiscard]] int parts() const { return gate == Gate::none ? 1 : 2; }
};

/// out(group) = factor * transpose(x) * grad, over that group's rows.
class Wgrad : public OnGroupedRows<Tiled<Wgrad>> {
 public:
  DTypeParam to{"to"};
  Input<Buffer<uint16_t, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Input<Buffer<float, 1>> factor{"factor"};         // For float16 alone.
  Input<bool> has_factor{"has_factor"};
  Output<Buffer<>> out{"out", UInt(32), 3};  // (word of grad's columns, column of x, group)

  void generate() {
    const int width = shape().columns;
    const auto work = cut(x.dim(0).extent(), shape().rows, grad.dim(0).extent(), width);
    const auto first_column = [&](const Expr& piece) { return work.strip(piece) * width; };
    TiledMatmul s(shape(), type, {true, true});
    const Expr top = work.band(s.work) * shape().rows;
    const Expr in_group = s.step * kStepDepth + s.depth;
    const auto term = [&](const auto& rows, const Expr& uses, const Expr& start,
                          const Expr& index) {
      const Expr column =
          in_vector(start / kTileLanes + index / kTileLanes, index, rows.dim(0).extent());
      return select(in_group < work.depth(s.work),
                    rows(column, work.source(in_group, uses, s.work)), 0);
    };
    s.left(s.depth, s.row, s.step, s.work) = term(x, x_uses, top, s.row);
    s.right(s.depth, s.column, s.step, s.work) =
        term(grad, grad_uses, first_column(s.work), s.column);
    s.start(s.column, s.work) = 0.0f;
    s.multiply(pieces_of(work.positions, kStepDepth), pieces_of(work.depth(s.work), kStepDepth),
               x.dim(0).extent() - top);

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

HALIDE_REGISTER_GENERATOR(halmoe::generators::Multiply, tiled_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyAndActivate<false>, tiled_gated_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyAndActivate<true>, tiled_saving_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Wgrad, tiled_wgrad)
