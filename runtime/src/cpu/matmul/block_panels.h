// Quantised weights, as they are stored and in the matmul's own layout;
// generators/algorithms/block_matmul.h describes that.
#pragma once

#include "layouts/block_layout.h"
#include "runtime/src/cpu/matmul/upcoming.h"
#include "runtime/src/cpu/matmul/weight_type.h"

namespace halmoe::internal::cpu {

using layouts::BlockLayout;
using layouts::layout_of;

/// A view of stored blocks, depth x columns.
struct Blocks {
  Matrix bytes;  ///< One dense row for each column.
  QuantFormat format;

  [[nodiscard]] int64_t depth() const {
    return bytes.columns / layout_of(format).bytes() * layout_of(format).values;
  }
  [[nodiscard]] int64_t columns() const { return bytes.rows; }
  [[nodiscard]] WeightType type() const { return WeightType::of_blocks(format); }
  /// Their kernels fetch ahead by themselves.
  [[nodiscard]] static Upcoming upcoming() { return {}; }
  /// `depth` is whole blocks.
  [[nodiscard]] Blocks block(Range depth, Range columns) const;
};

/// A view of packed blocks, depth x columns. Its last granule of columns is filled up.
class BlockPanels {
 public:
  static int64_t bytes(QuantFormat format, int64_t depth, int64_t columns);

  BlockPanels(Features features, std::byte* data, QuantFormat format, int64_t depth,
              int64_t columns);

  /// Fills the panels from blocks of their shape and format.
  void pack(const Executor& executor, const Blocks& weights) const;

  /// `depth` is whole blocks, and `columns` starts at a granule.
  [[nodiscard]] BlockPanels block(Range depth, Range columns) const;
  [[nodiscard]] Buffer<4> words() const;
  [[nodiscard]] Buffer<3> headers() const;
  [[nodiscard]] WeightType type() const { return WeightType::of_blocks(format_); }
  [[nodiscard]] static Upcoming upcoming() { return {}; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] QuantFormat format() const { return format_; }
  [[nodiscard]] int64_t depth() const { return blocks_ * layout_of(format_).values; }

 private:
  [[nodiscard]] int64_t block_bytes() const { return width_ * layout_of(format_).packed_bytes(); }
  [[nodiscard]] int64_t panels() const;

  std::byte* data_;
  QuantFormat format_;
  int64_t width_;
  int64_t blocks_;
  int64_t columns_;
  int64_t panel_bytes_;
};

}  // namespace halmoe::internal::cpu
