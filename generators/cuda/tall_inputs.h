// What the generators of the tall matmuls share. The rows of `x` and of the output are whole,
// aligned vectors.
#pragma once

#include "generators/cuda/record_inputs.h"
#include "schedules/cuda/tall_matmul.h"

namespace halmoe::generators {

template <class Base>
class Tall : public Base {
 public:
  DTypeParam type{"type"};
  GeneratorParam<bool> selects_instructions{"selects_instructions", true};
  GeneratorInput<Buffer<uint32_t, 2>> x{"x"};  // (pair of depths, row)
  GeneratorInput<int> output{"output"};        // A RecordOutput.
  GeneratorInput<int> quads{"quads"};          // Of columns that are stored.
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"}, limit{"limit"};
  GeneratorInput<int> multiprocessors{"multiprocessors", 1, 1, INT32_MAX};

 protected:
  using TallMatmul = algorithms::records::TallMatmul;
  using Epilogue = algorithms::records::Epilogue;

  void cut(const layouts::cuda::RecordTileShape& shape, const Expr& strips) {
    tiles = this->tile_list();
    shape_ = shape;
    strips_ = strips;
    require_dense_rows(x);
  }

  [[nodiscard]] Expr tile_of(const Expr& work) const { return part_of(work, true); }
  [[nodiscard]] Expr strip_of(const Expr& work) const { return part_of(work, false); }
  [[nodiscard]] Expr column_of(const TallMatmul& s) const {
    return quad_of(s.thread, s.work) * layouts::cuda::kLaneColumns + s.column;
  }

  /// A word of `rows` (pair of depths, ...) at a step, or 0 past the last depth.
  [[nodiscard]] Expr word_at(const TallMatmul& s, const Expr& vector, const auto& rows) const {
    using algorithms::records::kVectorWords;
    const Expr vectors = x.dim(0).extent() / kVectorWords;
    const Expr of_row = s.step * (shape_.depth / 2 / kVectorWords) + vector;
    // The instruction that copies reads nothing there.
    const Expr read = selects_instructions ? of_row : min(of_row, vectors - 1);
    return select(of_row < vectors, rows(read * kVectorWords + s.word), 0);
  }

  TallMatmul::Rows rows_of(const TallMatmul& s) {
    const Var vector("vector");
    const Expr tile = tile_of(s.work);
    const Expr steps = algorithms::pieces_of(x.dim(0).extent(), shape_.depth / 2);
    TallMatmul::Rows from{.rows = tiles.rows(tile),
                          .steps = select(tiles.has_expert(tile) && tiles.rows(tile) > 0, steps, 0),
                          .most_steps = steps};
    const Expr row = this->source_row(tiles.target(s.row, tile));
    from.activations(s.word, vector, s.row, s.step, s.work) =
        word_at(s, vector, [&](const Expr& word) -> Expr { return x(word, row); });
    return from;
  }

  Epilogue start_epilogue(const TallMatmul& s) {
    Epilogue end{.output = output, .has_bias = this->has_bias()};
    end.bias(s.column, s.thread, s.work) = this->bias_of(tiles, column_of(s), tile_of(s.work));
    end.find_targets(s, [&](const Expr& row) { return tiles.target(row, tile_of(s.work)); });
    return end;
  }

  void store(const TallMatmul& s, Epilogue& end, GeneratorOutput<Buffer<uint32_t, 2>>& out) {
    end.define(s, {type, selects_instructions}, {kind, alpha, limit});
    end.store(
        s, strips_ * this->tile_count, multiprocessors,
        [&](const Expr& work) { return tiles.rows(tile_of(work)); },
        [&](const Expr& thread, const Expr& work) { return quad_of(thread, work); }, quads);
    out = end.out;
    require_dense_rows(out);
  }

  algorithms::records::TileList tiles;

 private:
  /// Blocks that run together share what they can in the cache: the rows of a tile where those are
  /// many, and else the weights of tiles that have the same expert.
  [[nodiscard]] Expr part_of(const Expr& work, bool is_tile) const {
    const bool are_tiles_inner = shape_.rows == algorithms::records::kChunkRows;
    const Expr number = cast<uint32_t>(work);
    const Expr inner = cast<uint32_t>(are_tiles_inner ? Expr(this->tile_count) : strips_);
    const Expr part = cast<int32_t>(is_tile == are_tiles_inner ? number % inner : number / inner);
    return is_tile ? algorithms::any_index(part) : algorithms::index_below(part, strips_);
  }
  [[nodiscard]] Expr quad_of(const Expr& thread, const Expr& work) const {
    using layouts::cuda::kQuadLanes;
    return strip_of(work) * (shape_.threads() / kQuadLanes) + thread / kQuadLanes;
  }

  layouts::cuda::RecordTileShape shape_{};
  Expr strips_;
};

}  // namespace halmoe::generators
