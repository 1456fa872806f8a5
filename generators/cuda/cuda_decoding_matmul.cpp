// The matmul on tensor cores whose weights are packed records.

#include "generators/cuda/tall_inputs.h"

namespace halmoe::generators {
namespace {

using namespace algorithms::records;

class MultiplyRecords : public Tall<OnRecords<MultiplyRecords>> {
 public:
  GeneratorParam<RecordTile> tile{"tile",
                                  RecordTile::mma_few,
                                  {{"mma_few", RecordTile::mma_few},
                                   {"mma_many", RecordTile::mma_many},
                                   {"wgmma_any", RecordTile::wgmma_any}}};
  Input<Buffer<uint32_t, 2>> column_gains{"column_gains"};  // (two columns, expert)
  /// By row of the output, and in float16 alone, whose rows are scaled where they could overflow.
  Input<Buffer<float, 1>> row_factors{"row_factors"};
  Input<bool> has_row_factors{"has_row_factors"};
  Output<Buffer<uint32_t, 2>> out{"out"};  // (word, row)

  void generate() {
    DecodingMatmul s(packing.layout(), shape_of(tile, packing.layout()));
    cut(s.shape, algorithms::pieces_of(slabs, s.shape.warps));
    const Var vector("vector");
    const Expr its_tile = tile_of(s.work);
    const Expr first_slab = strip_of(s.work) * s.shape.warps;
    Func words("record_words");
    const int parts = kRecordDepth / s.shape.depth;
    const int vectors = s.shape.slab_words(s.layout) / kVectorWords;
    const Expr skipped = (vector / vectors * (parts - 1) + s.step % parts) * vectors;
    words(s.word, vector, s.step, s.work) =
        records(first_slab * s.layout.words() + (vector + skipped) * kVectorWords + s.word,
                s.step / parts, tiles.slot(its_tile, records.dim(2).extent()));
    const Expr quad = first_slab * (kLanes / kQuadLanes) + s.thread / kQuadLanes;
    const Expr two = min(quad, column_gains.dim(0).extent() / 2 - 1) * 2 + s.column;
    s.multiply({type, selects_instructions}, rows_of(s),
               {words, slabs - first_slab, column_gains(two, tiles.expert(its_tile)), grid});

    Epilogue end = start_epilogue(s);
    Expr factor = s.shortfall;
    if (s.layout.has_column_factors()) {
      const Expr stored = factor_of(tiles, column_of(s), its_tile);
      factor = factor.defined() ? factor * stored : stored;
    }
    if (factor.defined()) end.factor(s.column, s.thread, s.work) = factor;
    if (type == DType::f16) {
      const std::vector<Var> own_row{end.row, end.chunk, s.thread, s.work};
      const Expr of_row = row_factors(algorithms::index_below(end.target(own_row), all_rows));
      end.has_row_factors = has_row_factors;
      end.row_factor(own_row) = select(has_row_factors && tiles.has_expert(its_tile), of_row, 1);
    }
    store(s, end, out);
    allow_any_strides(row_factors);
    require_dense_rows(records, column_factors, grid, column_gains);
    schedules::cuda::decoding_matmul(s, end, type, get_pipeline(), get_target(),
                                     selects_instructions);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyRecords, multiply_records)
