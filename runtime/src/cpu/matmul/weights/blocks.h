// Quantised weights where the caller keeps them.
#pragma once

#include <functional>

#include "runtime/src/core/arguments/quantized_matrix.h"
#include "runtime/src/cpu/matmul/weights/upcoming.h"
#include "runtime/src/cpu/matmul/weights/weight_type.h"

namespace halmoe::internal::cpu {

/// A view, depth x columns. Each column is a row of the stored matrix.
class Blocks {
 public:
  explicit Blocks(const QuantizedMatrix& whole);

  [[nodiscard]] const QuantizedMatrix& stored() const { return stored_; }
  [[nodiscard]] int64_t depth() const { return stored_.values; }
  [[nodiscard]] int64_t columns() const { return stored_.bytes.rows; }
  [[nodiscard]] WeightType type() const { return type_; }
  /// Their kernels fetch ahead by themselves.
  [[nodiscard]] static Upcoming upcoming() { return {}; }
  /// `depth` starts at a multiple of the type's `block_depth`.
  [[nodiscard]] Blocks block(Range depth, Range columns) const;

  /// Writes the weights into `out`: float32 of their shape, with dense rows that have room for
  /// whole granules.
  void widen(const Executor& serial, const Matrix& out) const;

  /// Calls `take(depth, columns, floats)` with the exact values of each small block, which start at
  /// a granule. It is slow, and is for ragged blocks.
  void for_each_exact_block(const Executor& serial,
                            const std::function<void(Range, Range, const Matrix&)>& take) const;

 private:
  QuantizedMatrix stored_;
  WeightType type_;
};

}  // namespace halmoe::internal::cpu
