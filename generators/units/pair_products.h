// One piece of the grouped matmul, on pair panels: the buffers and the algorithm that units share.
#pragma once

#include "generators/algorithms/matmul.h"
#include "generators/algorithms/pair_panels.h"
#include "generators/support.h"
#include "generators/upcoming.h"

namespace halmoe::generators {

/// `Row` is the type of the staged rows: float, or uint16_t for bfloat16.
template <class Unit, class Row>
class PairProducts : public Generator<Unit> {  // NOLINT(bugprone-crtp-constructor-accessibility)
  static constexpr bool kIsWidened = std::is_same_v<Row, float>;

 public:
  // (depth, row, tile). The depth is a multiple of kAmxTileDepth.
  GeneratorInput<Buffer<Row, 3>> x{"x"};
  // (position, pair, panel), or in halves of words (half, position, pair, panel).
  GeneratorInput<std::conditional_t<kIsWidened, Buffer<uint32_t, 3>, Buffer<uint16_t, 4>>> weights{
      "weights"};
  GeneratorOutput<Buffer<float, 3>> out{"out"};  // (column, row, tile)

  void configure() {
    upcoming_ = add_upcoming(*this);
    start_ = this->template add_input<Buffer<float, 3>>("start");
  }

 protected:
  /// Defines `out`.
  algorithms::Matmul multiply() {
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
    return stages;
  }

  void require_staged_rows() { x.dim(1).set_stride(layouts::kStagedRowBytes / x.type().bytes()); }

  [[nodiscard]] schedules::cpu::Upcoming upcoming() const { return upcoming_of(upcoming_); }

 private:
  // The last inputs, in this order.
  UpcomingInputs upcoming_{};
  GeneratorInput<Buffer<float, 3>>* start_ = nullptr;  // As out, and may be out itself.
};

}  // namespace halmoe::generators
