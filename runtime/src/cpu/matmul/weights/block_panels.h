// Quantised weights in the layout of layouts/block_panels.h.
#pragma once

#include <bit>

#include "layouts/block_panels.h"
#include "runtime/src/cpu/matmul/weights/blocks.h"

namespace halmoe::internal::cpu {

/// A view of packed weights, depth x columns. Its last panel is filled up.
class BlockPanels {
 public:
  static int64_t bytes(const WeightType& type, int64_t depth, int64_t columns);

  BlockPanels(Features features, std::byte* data, const WeightType& type, int64_t depth,
              int64_t columns);

  /// Fills the panels from blocks of their shape and type.
  void pack(const Executor& serial, const Blocks& weights) const;
  /// As `Blocks::widen`.
  void widen(const Executor& serial, const Matrix& out) const;

  /// `depth` starts at a multiple of the type's `block_depth`, and `columns` at a panel.
  [[nodiscard]] BlockPanels block(Range depth, Range columns) const;
  [[nodiscard]] WeightType type() const { return type_; }
  [[nodiscard]] Encoding encoding() const { return encoding_; }
  /// Their kernels fetch ahead by themselves.
  [[nodiscard]] static Upcoming upcoming() { return {}; }
  /// Of the codes, which are most of the bytes.
  [[nodiscard]] Upcoming upcoming_codes() const;
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] int64_t depth() const { return depth_; }
  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] int64_t panels() const { return divide_up(columns_, width_); }

  /// Calls `use` with the arguments by which a kernel takes these weights.
  void with_arguments(const auto& use) const {
    using enum layouts::Factor;
    use(codes(), factor(kGroupScale), factor(kBlockScale), factor(kGroupOffset),
        factor(kBlockOffset),
        std::countr_zero(static_cast<unsigned>(type_.block_depth / layouts::kStepValues)));
  }

 private:
  /// The four factors', and then the codes'.
  static constexpr int kCodePlane = layouts::kFactors.size();
  struct Plane {
    std::byte* data = nullptr;
    int64_t panel_bytes = 0;
  };

  [[nodiscard]] Buffer<4> codes() const;
  /// It is empty if the encoding lacks the factor.
  [[nodiscard]] Buffer<3> factor(layouts::Factor which) const;
  void pack_whole_panels(const Executor& serial, const Matrix& bytes, bool are_scales_apart) const;
  void pack_last_panel(const Executor& serial, const Blocks& weights) const;
  void pack_scales(const Executor& serial, const ScalesApart& apart) const;

  WeightType type_;
  Encoding encoding_;
  int64_t width_;
  int64_t depth_;
  int64_t columns_;
  std::array<Plane, kCodePlane + 1> planes_;
};

}  // namespace halmoe::internal::cpu
