// Kernels that do nothing but multiply, or nothing but read.

#include "generators/algorithms/pair_panels.h"
#include "generators/support.h"
#include "schedules/cpu/units/amx/pairs.h"
#include "schedules/cpu/units/bf16_dot/pairs.h"

namespace halmoe::generators {
namespace {

/// One independent chain in each register that a matmul tile has for sums.
class FmaCeiling : public Generator<FmaCeiling> {
 public:
  Input<Buffer<float, 1>> start{"start"};
  Input<float> factor{"factor"};
  Input<int> steps{"steps"};
  Output<Buffer<float, 1>> out{"out"};

  void generate() {
    const int lanes = natural_vector_size<float>();
    const int width = lanes * schedules::cpu::registers_of(get_target()).sums();
    const Var x("x");
    const RDom step(0, steps);
    Func chain("chain");
    chain(x) = start(x);
    // The step appears in the value so that the update has a loop; it is never negative.
    chain(x) = chain(x) * factor + select(step < 0, 0.0f, factor);
    out(x) = chain(x);
    require_dense_rows(start, out);
    out.bound(x, 0, width).vectorize(x, lanes).unroll(x);
    chain.compute_root().store_in(MemoryType::Register).vectorize(x, lanes).unroll(x);
    const Var lane("lane");
    chain.update().split(x, x, lane, lanes).reorder(lane, x, step).vectorize(lane).unroll(x);
  }
};

/// A micro-kernel on a matrix unit, on one step's factors again and again. They stay in L1.
template <bool is_amx>
class UnitCeiling : public Generator<UnitCeiling<is_amx>> {
 public:
  GeneratorInput<Buffer<uint16_t, 2>> x{"x"};              // (depth, row)
  GeneratorInput<Buffer<uint16_t, 4>> weights{"weights"};  // (half, position, pair, panel)
  GeneratorInput<Buffer<float, 3>> start{"start"};
  GeneratorInput<int> steps{"steps"};
  GeneratorOutput<Buffer<float, 3>> out{"out"};

  void generate() {
    constexpr int kStep = is_amx ? layouts::kAmxTileDepth : 2;
    const Var i("i");
    const Var j("j");
    const Var tile("tile");
    Func left("left");
    Func right("right");
    left(i, j, tile) = algorithms::widen_factor(x(i % kStep, j));
    right(i, j, tile) = algorithms::unpack_half(weights, i, j % kStep);
    auto stages = algorithms::matmul(left, right, start, steps * kStep);
    out = stages.out;
    require_dense_rows(x, weights, start, out);
    weights.dim(1).set_stride(2);
    if constexpr (is_amx) {
      // Four independent sums hide the latency of a product.
      constexpr int kRows = 2 * layouts::kAmxTileSide;
      out.dim(1).set_extent(kRows);
      schedules::cpu::in_amx_tiles(stages, schedules::cpu::AmxTiles(*this, true), kRows);
    } else {
      schedules::cpu::in_dot_products(stages);
    }
  }
};

using AmxCeiling = UnitCeiling<true>;
using DotCeiling = UnitCeiling<false>;

/// Folds a matrix into one cache line, reading its rows side by side.
class ReadCeiling : public Generator<ReadCeiling> {
 public:
  Input<Buffer<uint32_t, 2>> words{"words"};
  Output<Buffer<uint32_t, 1>> out{"out"};

  void generate() {
    constexpr int kStepWords = 32;
    const Var x("x");
    const RDom r({{0, words.dim(1).extent()}, {0, words.dim(0).extent() / kStepWords}});
    Func folded("folded");
    folded(x) = cast<uint32_t>(0);
    folded(x) = folded(x) ^ words(r.y * kStepWords + x, r.x);
    out(x) = folded(x);
    require_dense_rows(words, out);
    out.bound(x, 0, kStepWords).vectorize(x);
    folded.compute_root().store_in(MemoryType::Register).vectorize(x);
    folded.update().reorder(x, r.x, r.y).vectorize(x);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::FmaCeiling, fma_ceiling)
HALIDE_REGISTER_GENERATOR(halmoe::generators::AmxCeiling, amx_ceiling)
HALIDE_REGISTER_GENERATOR(halmoe::generators::DotCeiling, dot_ceiling)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ReadCeiling, read_ceiling)
