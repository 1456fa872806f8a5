// Reduces gather_mm's takes and broadcasts to one batch shape, and strides along it.
#pragma once

#include <optional>
#include <span>

#include "halmoe/matmul.h"
#include "runtime/src/core/indices.h"

namespace halmoe::internal {

/// One operand, seen along the result's batch axes. At batch coordinates c, its matrix starts at
/// dot(c, strides) elements, plus the offset of the index at row-major position
/// dot(c, index_strides), if it has indices.
struct GatheredOperand {
  const char* name;
  const char* indices_name;
  const ConstTensor& tensor;
  const std::optional<ConstTensor>& indices;
  Range indexed_axes;  ///< The axes that an index counts through.
  Dims strides;
  Dims index_strides;

  /// How many values an index may take.
  [[nodiscard]] int64_t entries() const;
  /// In elements.
  [[nodiscard]] int64_t offset_of(int64_t index) const;

  /// Checks `values`, which are the indices on the host, and calls `visit(position, index)`.
  void for_each_index(const Checker& check, const ConstTensor& values, const auto& visit) const {
    for_each_index_in(check, indices_name, values, {0, entries()}, visit, name, " has ", entries(),
                      indexed_axes.size() > 1 ? " matrices from axis " : " entries on axis ",
                      indexed_axes.begin);
  }
};

/// Checks all but the values of the indices. Valid while the arguments are.
struct GatherMmLayout {
  GatheredOperand lhs;
  GatheredOperand rhs;
  Dims batch;

  GatherMmLayout(const Checker& check, const ConstTensor& left, const ConstTensor& right,
                 const GatherMmOptions& options);

  /// The batch axes, then M and N.
  [[nodiscard]] Dims result_shape() const;
};

}  // namespace halmoe::internal
