// The matmuls for tensor cores. Operands are bfloat16 or float16, and all their addresses, widths
// and strides are multiples of 16 bytes.

#include "generators/algorithms/activation.h"
#include "generators/algorithms/planning.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/tiled_matmul.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
using algorithms::in_vector;

constexpr int kStepVectors = kStepDepth / kTileLanes;

Expr pieces_of(const Expr& total, int piece) {
  return (total + (piece - 1)) / piece;
}

Expr index_below(const Expr& index, const Expr& count) {
  return unsafe_promise_clamped(index, 0, count - 1);
}

template <class Kernel>
class Projecting;

template <class Kernel>
class Tiled : public Generator<Kernel> {
 public:
  GeneratorParam<Tile> tile{
      "tile",
      Tile::mma,
      {{"mma", Tile::mma}, {"wgmma_small", Tile::wgmma_small}, {"wgmma_large", Tile::wgmma_large}}};
  DTypeParam type{"type"};
  GeneratorParam<bool> selects_instructions{"selects_instructions", HALIDE_VERSION_MAJOR == 21};

 protected:
  [[nodiscard]] const TileShape& shape() const { return shape_of(tile); }

  [[nodiscard]] Expr narrowed(DType to, const Expr& value) const {
    return selects_instructions ? schedules::passes::narrow_on_device(to, value)
                                : algorithms::narrow(to, value);
  }

  /// Starts the output, of which each of `blocks` writes up to `width` columns.
  void store_tiles(const Type& stored, int dimensions, int width, const Expr& blocks) {
    s.stored = RDom({{0, width}, {0, shape().rows}, {0, blocks}}, "stored");
    s.out(std::vector<Var>(dimensions)) = undef(stored);
  }

  void finish(bool is_left_transposed, bool is_right_transposed, int width, int lanes) {
    const schedules::cuda::TensorCoreKernel kernel{
        shape(), type, {is_left_transposed, is_right_transposed}};
    schedules::cuda::tiled_matmul(s, kernel, width, lanes, selects_instructions);
    schedules::cuda::finish_tiled(this->get_pipeline(), kernel, this->get_target(),
                                  selects_instructions);
  }

  algorithms::TiledMatmul s;

 private:
  friend Kernel;
  friend Projecting<Kernel>;
  Tiled() = default;
};

/// Multiplies sorted rows by their experts' weights. Position p of the sorted order is row order(p)
/// of the output, and reads row order(p) / uses of x. A tile whose group is no expert sums nothing.
template <class Kernel>
class Projecting : public Tiled<Kernel> {
 public:
  /// Weights are (column, depth, expert) if so, and otherwise (depth, column, expert).
  GeneratorParam<int> transposed{"transposed", 0};
  GeneratorInput<Buffer<uint16_t, 2>> x{"x"};  // (depth, row)
  GeneratorInput<Buffer<int32_t, 1>> order{"order"};
  GeneratorInput<bool> is_reordered{"is_reordered"};  // Or else order(p) counts as p.
  GeneratorInput<int> uses{"uses", 1, 1, INT32_MAX};
  GeneratorInput<Buffer<int32_t, 2>> tiles{"tiles"};  // (TileField, tile)
  GeneratorInput<Buffer<uint16_t, 3>> weights{"weights"};
  GeneratorInput<Buffer<float, 2>> bias{"bias"};  // (column, expert)
  GeneratorInput<bool> has_bias{"has_bias"};

 protected:
  using Tiled<Kernel>::s;

  /// A block writes `width` of the output's `total` columns. Blocks go through a tile's strips
  /// first, so that they share its rows in the cache.
  void cut_into_strips(const Expr& total, int width) {
    total_ = total;
    width_ = width;
    strips_ = max(pieces_of(total, width), 1);
  }
  [[nodiscard]] Expr blocks() const { return strips_ * tiles.dim(1).extent(); }
  [[nodiscard]] Expr strip(const Expr& block) const { return block % strips_; }
  [[nodiscard]] Expr columns() const { return weights.dim(transposed == 1 ? 0 : 1).extent(); }
  [[nodiscard]] Expr rows(const Expr& block) const { return field(kTileRows, block); }

  [[nodiscard]] Expr expert() const {
    return clamp(field(kTileGroup, s.block), 0, weights.dim(2).extent() - 1);
  }

  /// Padding rows repeat the tile's last one.
  [[nodiscard]] Expr target(const Expr& row, const Expr& block) const {
    const Expr position = field(kTileFirstRow, block) + min(row, rows(block) - 1);
    return select(is_reordered, order(clamp(position, 0, order.dim(0).extent() - 1)),
                  max(position, 0));
  }

  /// The column of the weights, where a strip has `width` of them, and a wider tile repeats those.
  [[nodiscard]] Expr column_of(int width) const {
    const Expr vector = strip(s.block) * (width / kTileLanes) + s.column % width / kTileLanes;
    return in_vector(vector, s.column, columns());
  }

  /// A column of `matrices` at the step's depth.
  [[nodiscard]] Expr weight(const Func& matrices, const Expr& column) const {
    const Expr stored =
        transposed == 1 ? matrices(column, depth(), expert()) : matrices(depth(), column, expert());
    return select(is_within_depth(), stored, 0);
  }

  /// Needs `s.right`. The sums end with `bias_term`.
  void multiply(const Expr& bias_term) {
    const Expr source = index_below(target(s.row, s.block) / uses, x.dim(1).extent());
    const Expr is_expert = field(kTileGroup, s.block) < weights.dim(2).extent();
    const Expr steps = pieces_of(x.dim(0).extent(), kStepDepth);
    s.left(s.depth, s.row, s.step, s.block) =
        select(s.row < rows(s.block) && is_within_depth(), x(depth(), source), 0);
    s.multiply(this->type, this->shape(), steps, select(is_expert && rows(s.block) > 0, steps, 0),
               rows(s.block));
    require_dense_rows(x, tiles, weights, bias);
    allow_any_strides(order);
    tiles.dim(1).set_stride(kTileFields);
    const Expr sum = s.sum(s.column, s.row, s.block);
    s.sum(s.column, s.row, s.block) =
        select(has_bias, sum + select(is_expert, bias_term, 0.0f), sum);
  }

  /// Stores those of a block's columns and rows that `out` has. Column c is column
  /// `held_at(c)` of the result.
  void store(GeneratorOutput<Buffer<void, 2>>& out, Expr (*held_at)(const Expr&) = nullptr) {
    const int lanes = kVectorBytes / out.type().bytes();
    this->store_tiles(out.type(), 2, width_, blocks());
    RDom& at = s.stored;
    const Expr vector = strip(at.z) * (width_ / lanes) + at.x / lanes;
    at.where(at.y < rows(at.z));
    at.where(vector < total_ / lanes);
    s.out(in_vector(vector, at.x, total_, lanes),
          index_below(target(at.y, at.z), order.dim(0).extent())) =
        s.result(held_at != nullptr ? held_at(at.x) : at.x, at.y, at.z);
    out = s.out;
    require_dense_rows(out);
    this->finish(false, transposed == 1, width_, lanes);
    s.sum.update(1).specialize(has_bias);
  }

 private:
  friend Kernel;
  Projecting() = default;

  [[nodiscard]] Expr field(TileField name, const Expr& block) const {
    return tiles(static_cast<int>(name), index_below(block / strips_, tiles.dim(1).extent()));
  }
  [[nodiscard]] Expr depth_vector() const { return s.step * kStepVectors + s.depth / kTileLanes; }
  [[nodiscard]] Expr depth() const { return in_vector(depth_vector(), s.depth, x.dim(0).extent()); }
  [[nodiscard]] Expr is_within_depth() const {
    return depth_vector() < x.dim(0).extent() / kTileLanes;
  }

  Expr total_;
  int width_ = 0;
  Expr strips_;
};

class TiledMatmul : public Projecting<TiledMatmul> {
 public:
  DTypeParam to{"to"};
  Output<Buffer<void, 2>> out{"out"};  // (column, row)

  void configure() { out.set_type(storage_type(to)); }

  void generate() {
    const int width = shape().columns;
    cut_into_strips(columns(), width);
    const Expr column = column_of(width);
    s.right(s.depth, s.column, s.step, s.block) = weight(weights, column);
    multiply(bias(column, expert()));
    s.result(s.column, s.row, s.block) = narrowed(to, s.sum(s.column, s.row, s.block));
    store(out);
  }
};

/// The layer's first product, with its activation. The first half of a tile's columns comes from
/// `weights`, the gate, and the second from `up`, so a thread has both sums of its hidden columns.
class TiledGatedMatmul : public Projecting<TiledGatedMatmul> {
 public:
  /// If so, `weights` and `bias` hold both, column by column, and `up` and `up_bias` are not read.
  GeneratorParam<int> interleaved{"interleaved", 0};
  Input<Buffer<uint16_t, 3>> up{"up"};
  Input<Buffer<float, 2>> up_bias{"up_bias"};
  Input<int> kind{"kind"};
  Input<float> alpha{"alpha"}, limit{"limit"};
  Output<Buffer<void, 2>> out{"out"};  // (column, row)

  void configure() { out.set_type(storage_type(type)); }

  void generate() {
    const int half = shape().columns / 2;
    const int parts = interleaved == 1 ? 2 : 1;
    cut_into_strips(columns() / parts, half);
    const Expr column = column_of(parts * half);
    const Expr is_gate = interleaved == 1 ? Halide::Internal::const_true() : s.column < half;
    s.right(s.depth, s.column, s.step, s.block) =
        select(is_gate, weight(weights, column), weight(up, column));
    multiply(select(is_gate, bias(column, expert()), up_bias(column, expert())));
    const auto sum_of = [&](int part) {
      return s.sum(interleaved == 1 ? 2 * unpaired(s.column) + part : s.column + part * half, s.row,
                   s.block);
    };
    s.result(s.column, s.row, s.block) =
        narrowed(type, algorithms::gated_activation(sum_of(0), sum_of(1), {kind, alpha, limit},
                                                    algorithms::sigmoid_on_device));
    store(out, interleaved == 1 ? paired : nullptr);
    require_dense_rows(up, up_bias);
    schedules::cuda::by_activation(s.result, kind);
  }

 private:
  /// Interleaved sums give a thread hidden columns that lie four apart. The result holds them side
  /// by side. These two are each other's inverse.
  static Expr paired(const Expr& hidden) {
    return hidden / 8 * 8 + hidden % 4 * 2 + hidden / 4 % 2;
  }
  static Expr unpaired(const Expr& held) { return held / 8 * 8 + held % 2 * 4 + held / 2 % 4; }
};

/// The gradient of the weights: out(group) = transpose(x) * grad over that group's rows, which are
/// the depth. `ends` must not decrease, or pass the last row.
class TiledWgrad : public Tiled<TiledWgrad> {
 public:
  DTypeParam to{"to"};
  Input<Buffer<uint16_t, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Input<Buffer<int32_t, 1>> ends{"ends"};
  Output<Buffer<void, 3>> out{"out"};  // (column of grad, column of x, group)

  void configure() { out.set_type(storage_type(to)); }

  void generate() {
    const int height = shape().rows;
    const int width = shape().columns;
    const Expr across = max(pieces_of(grad.dim(0).extent(), width), 1);
    const Expr down = max(pieces_of(x.dim(0).extent(), height), 1);
    const Expr groups = ends.dim(0).extent();
    const auto group = [&](const Expr& block) {
      return index_below(block / across / down, groups);
    };
    const auto top = [&](const Expr& block) { return block / across % down * height; };
    const auto vector_of = [&](const Expr& column, const Expr& block, int lanes = kTileLanes) {
      return block % across * (width / lanes) + column / lanes;
    };

    const Expr first = algorithms::start_of(ends, groups, group(s.block));
    const Expr count = ends(group(s.block)) - first;
    const Expr in_group = s.step * kStepDepth + s.depth;
    const auto term = [&](const auto& rows, const Expr& vector, const Expr& index) {
      const Expr row = index_below(min(first + in_group, x.dim(1).extent() - 1), x.dim(1).extent());
      return select(in_group < count, rows(in_vector(vector, index, rows.dim(0).extent()), row), 0);
    };
    s.left(s.depth, s.row, s.step, s.block) =
        term(x, top(s.block) / kTileLanes + s.row / kTileLanes, s.row);
    s.right(s.depth, s.column, s.step, s.block) =
        term(grad, vector_of(s.column, s.block), s.column);
    s.multiply(type, shape(), pieces_of(x.dim(1).extent(), kStepDepth),
               pieces_of(count, kStepDepth), x.dim(0).extent() - top(s.block));
    s.result(s.column, s.row, s.block) = narrowed(to, s.sum(s.column, s.row, s.block));

    store_tiles(out.type(), 3, width, across * down * groups);
    RDom& at = s.stored;
    at.where(top(at.z) + at.y < x.dim(0).extent());
    const int lanes = lanes_of(to, true);
    const Expr vector = vector_of(at.x, at.z, lanes);
    at.where(vector < grad.dim(0).extent() / lanes);
    s.out(in_vector(vector, at.x, grad.dim(0).extent(), lanes), top(at.z) + at.y, group(at.z)) =
        s.result(at.x, at.y, at.z);
    out = s.out;
    require_dense_rows(x, grad, out);
    allow_any_strides(ends);
    finish(true, true, width, lanes);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::TiledMatmul, tiled_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::TiledGatedMatmul, tiled_gated_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::TiledWgrad, tiled_wgrad)
