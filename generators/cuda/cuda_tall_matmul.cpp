// The matmul on Hopper for 16-bit weights whose depths are adjacent, where their owner holds them.
// A tile has just the rows of its expert, so little is padding.

#include "generators/algorithms/gpu/boxes.h"
#include "generators/cuda/tall_inputs.h"

namespace halmoe::generators {
namespace {

using namespace algorithms::records;

class MultiplyTall : public Tall<OnTiles<MultiplyTall>> {
 public:
  /// The even columns and the odd ones, so that a gate and an up can take turns. Each is (pair of
  /// depths, quad, pair, warp, expert), which FloatTallMatmul explains.
  Input<Buffer<uint32_t, 5>> even{"even"}, odd{"odd"};
  Output<Buffer<uint32_t, 2>> out{"out"};  // (word, row)

  void generate() {
    FloatTallMatmul s(kTallFloatTile);
    const Expr warps = even.dim(3).extent();
    cut(s.shape, max(algorithms::pieces_of(warps, s.shape.warps), 1));
    const Expr first = strip_of(s.work) * s.shape.warps;
    const std::vector<Expr> at{s.step * kLineWords + s.word, s.quad, s.pair, first + s.warp,
                               tiles.expert(tile_of(s.work))};
    s.weights(s.word, s.quad, s.pair, s.warp, s.parity, s.step, s.work) =
        select(s.parity == 0, algorithms::element_or_zero(even, at, selects_instructions),
               algorithms::element_or_zero(odd, at, selects_instructions));
    s.multiply(type, rows_of(s), (warps - first) * kRecordColumns);

    Epilogue end = start_epilogue(s);
    store(s, end, out);
    require_dense_rows(even, odd);
    schedules::cuda::float_tall_matmul(s, end, type, get_pipeline(), get_target(),
                                       selects_instructions);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyTall, tall_wgmma_matmul)
