// One piece of the grouped matmul: some tiles of one group, times a block of its weights. The three
// kernels share the algorithm, and differ in how the weights lie.

#include "generators/algorithms/matmul.h"
#include "generators/algorithms/panels.h"
#include "generators/support.h"
#include "generators/upcoming.h"
#include "schedules/cpu/units/fma/floats.h"

namespace halmoe::generators {
namespace {

enum class Layout : std::uint8_t {
  panels,            // (word, depth, panel)
  depth_contiguous,  // (depth, column)
  column_contiguous  // (column, depth)
};

template <Layout layout>
class Matmul : public Generator<Matmul<layout>> {
 public:
  DTypeParam type{"type"};
  GeneratorInput<Buffer<void, 3>> x{"x"};  // (depth, row, tile)
  GeneratorInput<Buffer<void, layout == Layout::panels ? 3 : 2>> weights{"weights"};
  GeneratorOutput<Buffer<void, 3>> out{"out"};  // (column, row, tile)

  void configure() {
    const Type sum_type = type == DType::f64 ? Float(64) : Float(32);
    x.set_type(sum_type);
    weights.set_type(layout == Layout::panels ? algorithms::panel_word(type) : storage_type(type));
    out.set_type(sum_type);
    if constexpr (layout == Layout::panels) upcoming_ = add_upcoming(*this);
    start_ = this->template add_input<Buffer<>>("start", sum_type, 3);
  }

  void generate() {
    auto& start = *start_;
    const auto registers = schedules::cpu::registers_of(this->get_target());
    const int width = registers.panel_width(type);

    const Var column("column");
    const Var depth("depth");
    const Var tile("tile");
    Func widened("widened");
    if constexpr (layout == Layout::panels) {
      const int words = width * size_of(type) / weights.type().bytes();
      weights.dim(0).set_extent(words).dim(1).set_stride(words);
      x.dim(1).set_stride(layouts::kStagedRowBytes / x.type().bytes());
      widened(column, depth, tile) = algorithms::unpack(type, weights, width, column, depth);
    } else if constexpr (layout == Layout::depth_contiguous) {
      // Here the tiles are equal runs of columns, on the same rows. The last column fills them up.
      x.dim(2).set_stride(0);
      const Expr real_column =
          min(tile * start.dim(0).extent() + column, weights.dim(1).extent() - 1);
      widened(column, depth, tile) = algorithms::widen(type, weights(depth, real_column));
    } else {
      widened(column, depth, tile) = algorithms::widen(type, weights(column, depth));
    }

    // In place, only whole steps are taken; the wrapper packs whatever is ragged.
    const int step = layout == Layout::panels ? 1 : layouts::kDepthGranule;
    const Expr extent = x.dim(0).extent() / step * step;
    // A tile that is several panels wide reads several runs of memory anyway.
    auto stages = layout == Layout::panels && registers.tile_panels == 1
                      ? algorithms::matmul_in_halves(x, widened, start, extent)
                      : algorithms::matmul(x, widened, start, extent);
    out = stages.out;
    require_dense_rows(x, weights, start, out);
    if constexpr (layout == Layout::panels) {
      schedule(*this, schedules::cpu::matmul_packed, stages, registers, type,
               schedules::cpu::Prefetcher(*this), weights, upcoming_of(upcoming_));
    } else if constexpr (layout == Layout::depth_contiguous) {
      schedule(*this, schedules::cpu::matmul_dot, stages, registers, type);
      schedules::cpu::Prefetcher(*this).ahead(weights, schedules::cpu::kWeightStreamLead);
    } else {
      schedule(*this, schedules::cpu::matmul_axpy, stages, registers, type);
    }
  }

 private:
  // The last inputs, in this order.
  UpcomingInputs upcoming_{};
  GeneratorInput<Buffer<>>* start_ = nullptr;  // As out, and may be out itself.
};

using MatmulPacked = Matmul<Layout::panels>;
using MatmulDot = Matmul<Layout::depth_contiguous>;
using MatmulAxpy = Matmul<Layout::column_contiguous>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPacked, matmul_packed)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulDot, matmul_dot)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulAxpy, matmul_axpy)
