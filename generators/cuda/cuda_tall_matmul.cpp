// The matmul on Hopper for 16-bit weights whose depths are adjacent, where their owner holds them.
// A tile has just the rows of its expert, so little is padding.

#include "generators/cuda/tall_inputs.h"

namespace halmoe::generators {
namespace {

using namespace algorithms::records;

class MultiplyTall : public Tall<OnTiles<MultiplyTall>> {
 public:
  /// (pair of depths, column % 2, column / 2, expert), so that a gate and an up can take turns.
  Input<Buffer<uint32_t, 4>> weights{"weights"};
  Output<Buffer<uint32_t, 2>> out{"out"};  // (word, row)

  void generate() {
    FloatTallMatmul s(kTallFloatTile);
    const Expr columns = 2 * weights.dim(2).extent();
    cut(s.shape, max(algorithms::pieces_of(columns, s.shape.columns()), 1));
    const Var vector("vector");
    const Expr first = strip_of(s.work) * (s.shape.columns() / 2);
    Func words("weight_words");
    words(s.word, vector, s.column, s.step, s.work) =
        word_at(s, vector, [&](const Expr& word) -> Expr {
          return weights(word, s.column % 2, min(first + s.column / 2, columns / 2 - 1),
                         tiles.expert(tile_of(s.work)));
        });
    s.multiply(type, rows_of(s), words, columns - 2 * first);

    Epilogue end = start_epilogue(s);
    store(s, end, out);
    require_dense_rows(weights);
    schedules::cuda::float_tall_matmul(s, end, type, get_pipeline(), get_target(),
                                       selects_instructions);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyTall, tall_wgmma_matmul)
