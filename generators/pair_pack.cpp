// Turns bfloat16 into words that pair two depths. Every size is a whole number of tiles.

#include "schedules/cpu/pair_pack.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class PackPairs : public Generator<PackPairs> {
 public:
  Input<Buffer<uint16_t, 2>> weights{"weights"};  // (column, depth)
  Output<Buffer<uint32_t, 3>> out{"out"};         // (position, pair, panel)

  void generate() {
    auto stages = algorithms::pack_pairs(weights);
    out = stages.out;
    require_dense_rows(weights, out);
    out.dim(0).set_extent(layouts::kPairPanelWidth).dim(1).set_stride(layouts::kPairPanelWidth);
    schedule(*this, schedules::cpu::pack_pairs, stages);
  }
};

/// With `along` 1 it transposes words, so that source(depth, column) becomes a panel, out(column,
/// pair). With 0, source(row, depth) becomes staged rows, out(pair, row).
class TransposePairs : public Generator<TransposePairs> {
 public:
  GeneratorParam<int> along{"along", 1};
  Input<Buffer<uint16_t, 2>> source{"source"};
  Output<Buffer<uint32_t, 2>> out{"out"};

  void generate() {
    const auto pair = along == 1 ? algorithms::pair_along : algorithms::pair_across;
    auto stages = algorithms::transpose_words(std::bind_front(pair, Func(source)));
    out = stages.out;
    require_dense_rows(source, out);
    schedule(*this, schedules::cpu::transpose_words, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::PackPairs, pack_pairs)
HALIDE_REGISTER_GENERATOR(halmoe::generators::TransposePairs, transpose_pairs)
