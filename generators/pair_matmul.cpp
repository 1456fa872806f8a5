// One piece of the grouped matmul, on pair panels. The kernels share the algorithm, and differ in
// the unit that multiplies. The swapped one has weights in place as its `x`, and the rows as
// panels.

#include "schedules/cpu/pair_matmul.h"
#include "generators/algorithms/pair_panels.h"
#include "generators/support.h"
#include "generators/upcoming.h"

namespace halmoe::generators {
namespace {

enum class Unit : std::uint8_t { multiply_add, dot_product, amx, amx_swapped };

template <Unit unit>
class PairMatmul : public Generator<PairMatmul<unit>> {
  static constexpr bool kIsWidened = unit == Unit::multiply_add;

 public:
  /// For tests. With false, AMX's loop nests are compiled as they stand.
  GeneratorParam<bool> selects_tiles{"selects_tiles", true};
  // (depth, row, tile). The depth is a multiple of kAmxTileDepth.
  GeneratorInput<Buffer<std::conditional_t<kIsWidened, float, uint16_t>, 3>> x{"x"};
  // (position, pair, panel), or in halves of words (half, position, pair, panel).
  GeneratorInput<std::conditional_t<kIsWidened, Buffer<uint32_t, 3>, Buffer<uint16_t, 4>>> weights{
      "weights"};
  GeneratorOutput<Buffer<float, 3>> out{"out"};  // (column, row, tile)

  void configure() {
    upcoming_ = add_upcoming(*this);
    start_ = this->template add_input<Buffer<float, 3>>("start");
  }

  void generate() {
    const Var column("column");
    const Var depth("depth");
    const Var row("row");
    const Var tile("tile");
    Func left("left");
    Func right("right");
    if constexpr (kIsWidened) {
      left(depth, row, tile) = x(depth, row, tile);
      right(column, depth, tile) = algorithms::unpack_word(weights, column, depth);
      weights.dim(1).set_stride(layouts::kPairPanelWidth);
    } else {
      left(depth, row, tile) = algorithms::widen_factor(x(depth, row, tile));
      right(column, depth, tile) = algorithms::unpack_half(weights, column, depth);
      weights.dim(1).set_stride(2).dim(2).set_stride(2 * layouts::kPairPanelWidth);
    }
    const Expr steps = x.dim(0).extent() / layouts::kAmxTileDepth;
    auto stages = algorithms::matmul(left, right, *start_, steps * layouts::kAmxTileDepth);
    out = stages.out;
    require_dense_rows(x, weights, *start_, out);
    if (unit != Unit::amx_swapped) x.dim(1).set_stride(layouts::kStagedRowBytes / x.type().bytes());

    if (unit == Unit::amx || unit == Unit::amx_swapped)
      out.dim(1).set_extent(layouts::kAmxTileSide);

    const schedules::cpu::Prefetcher prefetch(*this);
    const schedules::cpu::AmxTiles tiles(*this, selects_tiles);
    if constexpr (unit == Unit::amx) {
      schedule(*this, schedules::cpu::matmul_amx, stages, tiles, prefetch, weights,
               upcoming_of(upcoming_));
    } else if constexpr (unit == Unit::amx_swapped) {
      schedule(*this, schedules::cpu::matmul_amx_swapped, stages, tiles, prefetch, x, weights,
               upcoming_of(upcoming_));
    } else {
      schedule(*this, kIsWidened ? schedules::cpu::matmul_pairs : schedules::cpu::matmul_bf16_dot,
               stages, prefetch, weights, upcoming_of(upcoming_));
    }
  }

 private:
  // The last inputs, in this order.
  UpcomingInputs upcoming_{};
  GeneratorInput<Buffer<float, 3>>* start_ = nullptr;  // As out, and may be out itself.
};

using MatmulPairs = PairMatmul<Unit::multiply_add>;
using MatmulBf16Dot = PairMatmul<Unit::dot_product>;
using MatmulAmx = PairMatmul<Unit::amx>;
using MatmulAmxSwapped = PairMatmul<Unit::amx_swapped>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPairs, matmul_pairs)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulBf16Dot, matmul_bf16_dot)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulAmx, matmul_amx)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulAmxSwapped, matmul_amx_swapped)
