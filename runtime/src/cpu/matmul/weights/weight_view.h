// A matrix of weights, depth x columns, however it is stored. The engine cuts it into blocks, and
// only a path's kernels look inside.
#pragma once

#include <variant>

#include "runtime/src/cpu/matmul/weights/block_panels.h"
#include "runtime/src/cpu/matmul/weights/pair_panels.h"
#include "runtime/src/cpu/matmul/weights/panels.h"

namespace halmoe::internal::cpu {

/// A multiple of the depth to which any layout is padded.
inline constexpr int kPaddedDepthGranule = PairPanels::kDepthGranule;

class WeightView {
 public:
  WeightView() = default;
  WeightView(const Matrix& floats) : layout_(Floats{floats}) {}
  WeightView(const Floats& floats) : layout_(floats) {}
  WeightView(const Blocks& blocks) : layout_(blocks) {}
  WeightView(const Panels& panels) : layout_(panels) {}
  WeightView(const PairPanels& panels) : layout_(panels) {}
  WeightView(const BlockPanels& panels) : layout_(panels) {}

  template <class Layout>
  [[nodiscard]] const Layout& as() const {
    return std::get<Layout>(layout_);
  }
  template <class Layout>
  [[nodiscard]] const Layout* if_in() const {
    return std::get_if<Layout>(&layout_);
  }
  /// Null unless these are floats where the caller keeps them.
  [[nodiscard]] const Matrix* matrix() const {
    const auto* floats = if_in<Floats>();
    return floats != nullptr ? &floats->matrix : nullptr;
  }
  [[nodiscard]] bool is_packed() const {
    return matrix() == nullptr && !std::holds_alternative<Blocks>(layout_);
  }

  [[nodiscard]] WeightType type() const {
    return std::visit([](const auto& weights) { return weights.type(); }, layout_);
  }
  [[nodiscard]] int64_t depth() const {
    return std::visit([](const auto& weights) { return weights.depth(); }, layout_);
  }
  [[nodiscard]] int64_t columns() const {
    return std::visit([](const auto& weights) { return weights.columns(); }, layout_);
  }
  [[nodiscard]] Upcoming upcoming() const {
    return std::visit([](const auto& weights) { return weights.upcoming(); }, layout_);
  }
  /// Both ranges start at a granule.
  [[nodiscard]] WeightView block(Range depth, Range columns) const {
    return std::visit([&](const auto& all) { return WeightView(all.block(depth, columns)); },
                      layout_);
  }
  /// Writes the values as float32. `out` has this shape, and dense rows with room for whole
  /// granules of columns, and for an even number of rows.
  void widen(const Executor& serial, const Matrix& out) const {
    std::visit([&](const auto& weights) { weights.widen(serial, out); }, layout_);
  }

 private:
  std::variant<Floats, Blocks, Panels, PairPanels, BlockPanels> layout_;
};

}  // namespace halmoe::internal::cpu
