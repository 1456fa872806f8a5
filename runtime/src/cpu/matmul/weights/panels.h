// Float weights, as they are stored and in the layout of generators/algorithms/panels.h.
#pragma once

#include "layouts/tile_budget.h"
#include "runtime/src/cpu/matmul/weights/complex.h"
#include "runtime/src/cpu/matmul/weights/upcoming.h"
#include "runtime/src/cpu/matmul/weights/weight_type.h"

namespace halmoe::internal::cpu {

/// A view of a float matrix as weights, depth x columns. A complex one counts in reals.
struct Floats {
  Matrix matrix;

  [[nodiscard]] WeightType type() const { return WeightType::in_place(matrix.dtype); }
  [[nodiscard]] int64_t depth() const { return depth_of(matrix); }
  [[nodiscard]] int64_t columns() const { return width_of(matrix); }
  [[nodiscard]] bool is_depth_contiguous() const { return matrix.transposed().has_dense_rows(); }
  [[nodiscard]] Upcoming upcoming() const { return Upcoming::of(matrix); }
  [[nodiscard]] Floats block(Range depth, Range columns) const {
    return {real_block(matrix, depth, columns)};
  }
  void widen(const Executor& serial, const Matrix& out) const { copy(serial, matrix, out); }
};

/// A view of a packed matrix, depth x columns. Its last panel is filled up.
class Panels {
 public:
  /// A panel's stride must fit a kernel's 32 bits.
  static constexpr int64_t kMaxDepth = kMaxExtent / layouts::kColumnGranule;

  static int64_t bytes(DType dtype, int64_t depth, int64_t columns);

  Panels(Features features, std::byte* data, DType dtype, int64_t depth, int64_t columns);

  /// Fills the panels from a matrix of their shape and dtype, or a complex one of half the shape,
  /// with any strides.
  void pack(const Executor& executor, const Matrix& weights) const;
  /// The reverse, into float32 rows with room for whole panels.
  void widen(const Executor& serial, const Matrix& out) const;

  /// `columns` starts at a panel.
  [[nodiscard]] Panels block(Range depth, Range columns) const;
  [[nodiscard]] Buffer<3> buffer() const;
  [[nodiscard]] Upcoming upcoming() const;
  [[nodiscard]] WeightType type() const { return {kFloatWeights, size_of(dtype_)}; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] int64_t depth() const { return depth_; }
  [[nodiscard]] int64_t columns() const { return columns_; }

 private:
  void pack_by_elements(const Executor& executor, const Matrix& weights) const;

  std::byte* data_;
  DType dtype_;
  int64_t width_;
  int64_t depth_;
  int64_t columns_;
  int64_t panel_depth_;  ///< From one panel to the next; more than depth_ in a block.
};

}  // namespace halmoe::internal::cpu
