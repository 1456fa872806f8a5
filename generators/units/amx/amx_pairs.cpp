// bfloat16 rows times pair panels, on AMX's tiles.

#include "generators/units/pair_products.h"
#include "schedules/cpu/units/amx/pairs.h"

namespace halmoe::generators {
namespace {

/// The swapped kernel has weights in place as its `x`, and the rows as panels.
template <bool is_swapped>
class TileProducts : public PairProducts<TileProducts<is_swapped>, uint16_t> {
 public:
  /// For tests. With false, the loop nests are compiled as they stand.
  GeneratorParam<bool> selects_tiles{"selects_tiles", true};
  GeneratorParam<int> rows{"rows", layouts::kAmxTileSide};

  void generate() {
    auto stages = this->multiply();
    this->out.dim(1).set_extent(rows.value());
    const schedules::cpu::Prefetcher prefetch(*this);
    const schedules::cpu::AmxTiles tiles(*this, selects_tiles);
    if constexpr (is_swapped) {
      schedule(*this, schedules::cpu::matmul_amx_swapped, stages, tiles, prefetch, this->x,
               this->weights, this->upcoming());
    } else {
      this->require_staged_rows();
      schedule(*this, schedules::cpu::matmul_amx, stages, tiles, prefetch, this->weights,
               this->upcoming(), rows.value());
    }
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::TileProducts<false>, matmul_amx)
HALIDE_REGISTER_GENERATOR(halmoe::generators::TileProducts<true>, matmul_amx_swapped)
