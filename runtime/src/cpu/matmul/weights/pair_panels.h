// bfloat16 weights in the layout of layouts/pair_panels.h.
#pragma once

#include "layouts/pair_panels.h"
#include "runtime/src/cpu/matmul/weights/upcoming.h"
#include "runtime/src/cpu/matmul/weights/weight_type.h"

namespace halmoe::internal::cpu {

/// A view of a packed matrix, depth x columns. Zeros fill it up to whole tiles both ways.
class PairPanels {
 public:
  /// Zeros fill the depth up to a multiple of this.
  static constexpr int kDepthGranule = layouts::kAmxTileDepth;

  static int64_t bytes(int64_t depth, int64_t columns);

  PairPanels(std::byte* data, int64_t depth, int64_t columns);

  /// Fills the panels from a bfloat16 matrix of their shape, with any strides.
  void pack(const Executor& executor, const Matrix& weights) const;
  /// The reverse, into float32 with room for whole panels and whole pairs of rows.
  void widen(const Executor& serial, const Matrix& out) const;

  /// `depth` starts at a tile, and `columns` at a panel.
  [[nodiscard]] PairPanels block(Range depth, Range columns) const;
  /// As (position, pair, panel).
  [[nodiscard]] Buffer<3> words() const;
  /// As (half, position, pair, panel).
  [[nodiscard]] Buffer<4> halves() const;
  [[nodiscard]] Upcoming upcoming() const;
  [[nodiscard]] static WeightType type() { return {kPairPanels, 2}; }
  [[nodiscard]] int64_t depth() const { return depth_; }
  [[nodiscard]] int64_t padded_depth() const { return round_up(depth_, kDepthGranule); }
  [[nodiscard]] int64_t columns() const { return columns_; }

 private:
  [[nodiscard]] int64_t panels() const { return divide_up(columns_, layouts::kPairPanelWidth); }
  void pack_whole_tiles(const Executor& executor, const Matrix& weights) const;
  void pack_through_buffer(const Executor& executor, const Matrix& weights) const;

  std::byte* data_;
  int64_t depth_;
  int64_t columns_;
  int64_t panel_halves_;  ///< From one panel to the next.
};

}  // namespace halmoe::internal::cpu
