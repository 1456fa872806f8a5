// An adapter's products on tensor cores, in 16 bits. A factor is (column, rank, expert), and a
// narrow row is one value for each rank, with zeros to fill its last vector. All addresses, widths
// and strides are multiples of 16 bytes. Outputs are (word, row).
//
// Most of a tile lies past the rank. That part is zeros, which are not read from memory.

#include "generators/cuda/work_inputs.h"
#include "layouts/low_rank_tiles.h"
#include "schedules/cuda/low_rank.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
using algorithms::in_vector;
using algorithms::pieces_of;
using algorithms::TiledMatmul;
using algorithms::TileEpilogue;

/// A position along a buffer's first axis, `index` past a `start` of whole vectors.
struct Lane {
  Expr exists;
  Expr position;  ///< Within the buffer, even if it does not exist.

  Lane(const Expr& start, const Expr& index, const Expr& extent) {
    const Expr vector = start / kTileLanes + index / kTileLanes;
    exists = vector < extent / kTileLanes;
    position = in_vector(vector, index, extent);
  }
};

template <class Kernel>
class LowRank : public Generator<Kernel> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  DTypeParam type{"type"};
  GeneratorParam<bool> selects_instructions{"selects_instructions", true};

 protected:
  [[nodiscard]] TileEpilogue epilogue_of(const TiledMatmul& s) const {
    return {s, s.type, selects_instructions};
  }

  static Func rounded_sums(const TiledMatmul& s, TileEpilogue& end, const Expr& scale = 1) {
    return end.in_pairs([&](const Expr& pair, const Expr& across) -> Expr {
      return scale * s.sum(pair, across, s.down, s.thread, s.work);
    });
  }

  void finish(TiledMatmul& s, TileEpilogue& end) {
    require_dense_rows(end.out.output_buffers().front());
    schedules::cuda::tiled_matmul(s, end, false, selects_instructions);
    schedules::cuda::finish_tiled(this->get_pipeline(), s, this->get_target(),
                                  selects_instructions);
  }
};

/// Rows times their experts' factor.
template <class Kernel>
class ByFactor : public OnListedRows<LowRank<Kernel>> {
 public:
  GeneratorInput<Buffer<uint16_t, 2>> x{"x"};  // (depth, row)
  GeneratorInput<Buffer<uint16_t, 3>> factor{"factor"};

 protected:
  /// `weight` takes a column and a depth, each as a start and an index.
  void multiply(TiledMatmul& s, const Expr& columns, const auto& weight) {
    columns_ = columns;
    work = this->cut(columns, s.shape.columns, factor.dim(2).extent());
    const Expr rows = work.rows(s.work);
    const Expr steps = pieces_of(x.dim(0).extent(), kStepDepth);
    const Lane depth(s.step * kStepDepth, s.depth, x.dim(0).extent());
    s.left(s.depth, s.row, s.step, s.work) =
        select(s.row < rows && depth.exists, x(depth.position, work.source(s.row, s.work)), 0);
    s.right(s.depth, s.column, s.step, s.work) = weight(first_column(s, s.work));
    s.start(s.column, s.work) = 0.0f;
    s.multiply(steps, select(work.has_expert(s.work) && rows > 0, steps, 0), rows);
    require_dense_rows(x, factor);
  }

  [[nodiscard]] Expr factor_at(const TiledMatmul& s, const Lane& column, const Expr& rank) const {
    const Expr ranks = factor.dim(1).extent();
    return select(column.exists && rank < ranks,
                  factor(column.position, min(rank, ranks - 1), work.expert(s.work)), 0);
  }

  [[nodiscard]] Expr first_column(const TiledMatmul& s, const Expr& piece) const {
    return work.strip(piece) * s.shape.columns;
  }

  void store(const TiledMatmul& s, TileEpilogue& end, const Func& result) {
    const Expr row = s.row_of(s.down, s.thread);
    end.target(s.down, s.thread, s.work) =
        select(row < work.rows(s.work), work.target(row, s.work), -1);
    const Expr piece = end.start_storing(s.shape.columns, work.count(), 1);
    end.store({result}, piece, [&](const Expr& any) { return first_column(s, any); }, columns_);
  }

  algorithms::ProjectionWork work;

 private:
  friend Kernel;
  ByFactor() = default;

  Expr columns_;
};

/// out = scale * x @ transpose(factor)
class NarrowRows : public ByFactor<NarrowRows> {
 public:
  Input<float> scale{"scale"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    TiledMatmul s(kNarrowingTile, type, {false, false});
    const Expr columns = pieces_of(factor.dim(1).extent(), kTileLanes) * kTileLanes;
    multiply(s, columns, [&](const Expr& first) {
      return factor_at(s, {s.step * kStepDepth, s.depth, x.dim(0).extent()}, first + s.column);
    });
    TileEpilogue end = epilogue_of(s);
    store(s, end, rounded_sums(s, end, scale));
    out = end.out;
    finish(s, end);
  }
};

/// out = addend + x @ factor. A thread reads the words that it writes, so the two may be the same.
class AddLowRank : public ByFactor<AddLowRank> {
 public:
  Input<Buffer<uint32_t, 2>> addend{"addend"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    TiledMatmul s(kAddingTile, type, {false, true});
    const Expr columns = factor.dim(0).extent();
    multiply(s, columns, [&](const Expr& first) {
      return factor_at(s, {first, s.column, columns}, s.step * kStepDepth + s.depth);
    });

    TileEpilogue end = epilogue_of(s);
    const Func term = rounded_sums(s, end);
    const Expr vector = first_column(s, s.work) / kTileLanes + end.chunk * 4 + s.thread % 4;
    const Expr row = max(min(s.row_of(s.down, s.thread), work.rows(s.work) - 1), 0);
    const std::vector<Var> at{end.word, s.down, end.chunk, s.thread, s.work};
    schedules::cuda::LoadedAddend old;
    old.loaded(at) =
        addend(min(vector, columns / kTileLanes - 1) * 4 + end.word, work.target(row, s.work));
    old.kept(at) = old.loaded(at);
    const std::vector<Var> of_result = term.args();
    Func total = end.stages.emplace_back("total");
    total(of_result) = end.pairs.add(old.kept(at), term(of_result));
    store(s, end, total);
    out = end.out;
    require_dense_rows(addend);
    finish(s, end);
    schedules::cuda::load_addend(s, end, old, selects_instructions);
  }
};

/// out(group) = transpose(x) * grad, over that group's rows, where `x` is narrow.
class FactorGradient : public OnGroupedRows<LowRank<FactorGradient>> {
 public:
  DTypeParam to{"to"};
  Input<int> ranks{"ranks"};
  Input<Buffer<uint16_t, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Output<Buffer<>> out{"out", UInt(32), 3};

  void generate() {
    TiledMatmul s(kFactorGradientTile, type, {true, true});
    const Expr columns = grad.dim(0).extent();
    const auto work = cut(ranks, s.shape.rows, columns, s.shape.columns);
    const auto first_column = [&](const Expr& any) { return work.strip(any) * s.shape.columns; };
    const Expr first_rank = work.band(s.work) * s.shape.rows;
    const Expr in_group = s.step * kStepDepth + s.depth;
    const auto term = [&](const auto& rows, const Expr& uses, const Lane& column) {
      return select(in_group < work.depth(s.work) && column.exists,
                    rows(column.position, work.source(in_group, uses, s.work)), 0);
    };
    s.left(s.depth, s.row, s.step, s.work) =
        term(x, x_uses, {first_rank, s.row, x.dim(0).extent()});
    s.right(s.depth, s.column, s.step, s.work) =
        term(grad, grad_uses, {first_column(s.work), s.column, columns});
    s.start(s.column, s.work) = 0.0f;
    s.multiply(pieces_of(work.positions, kStepDepth), pieces_of(work.depth(s.work), kStepDepth),
               ranks - first_rank);

    TileEpilogue end(s, to, selects_instructions);
    const Func result = rounded_sums(s, end);
    const Expr rank = first_rank + s.row_of(s.down, s.thread);
    end.target(s.down, s.thread, s.work) = select(rank < ranks, rank, -1);
    const Expr piece = end.start_storing(s.shape.columns, work.count(), 1);
    end.store({result}, piece, first_column, columns, {work.group(piece)});
    out = end.out;
    require_dense_rows(x, grad);
    finish(s, end);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::NarrowRows, narrow_rows_by_mma)
HALIDE_REGISTER_GENERATOR(halmoe::generators::AddLowRank, add_low_rank_by_mma)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FactorGradient, factor_gradient_by_mma)
