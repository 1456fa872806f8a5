// A whole grouped matmul on a buffer of weights, in whichever order a call finds them.
#pragma once

#include "generators/algorithms/grouped.h"
#include "schedules/cpu/grouped_dots.h"
#include "schedules/cpu/grouped_matmul.h"
#include "schedules/cpu/prefetch.h"

namespace halmoe::schedules::cpu {

/// The orders that a pipeline takes, by the axis that is contiguous.
enum class Orders : std::uint8_t { columns, depth, both };

/// A matrix for each group, along the last axis.
struct Matrices {
  ImageParam buffer;
  int depth_axis;  ///< 0 or 1. The columns are the other.

  [[nodiscard]] Expr depth_stride() const { return buffer.dim(depth_axis).stride(); }
  [[nodiscard]] Expr column_stride() const { return buffer.dim(1 - depth_axis).stride(); }
};

/// Defines the product, in the shapes that `grouped` schedules. The pipeline must refuse weights
/// that have none of the `orders`.
inline algorithms::Grouped multiply(const algorithms::GroupedProduct& product,
                                    const Matrices& weights, Orders orders,
                                    const Registers& registers) {
  algorithms::Grouped s{.out = product.out};
  // An autoscheduler has no estimate of a stride, so a pipeline of one order names none.
  const Expr is_by_columns = orders == Orders::both ? weights.column_stride() == 1
                                                    : cast<bool>(orders == Orders::columns ? 1 : 0);
  if (orders != Orders::depth) {
    s.by_columns = algorithms::grouped_matmul(
        product, grouped_shape(registers, product.type, product.sizes), is_by_columns);
  }
  if (orders != Orders::columns) {
    // Naming its own stride makes this one's loads dense.
    const Expr is_by_depth =
        orders == Orders::both ? weights.depth_stride() == 1 && !is_by_columns : !is_by_columns;
    s.by_depth =
        algorithms::grouped_dots(product, dot_shape(registers, product.sizes), is_by_depth);
  }
  return s;
}

inline void fetch_weights(const Matrices& weights, const Registers& registers,
                          const Prefetcher& prefetch) {
  // By depth, a column ends too soon for a lead along it, so the lead is a tile of columns.
  const Expr next_tile = cast<int64_t>(weights.column_stride()) * weights.buffer.type().bytes() *
                         dot_columns(registers, kShortRows);
  const Expr lead = select(weights.column_stride() == 1, kShortStreamLead, next_tile);
  prefetch.ahead(weights.buffer, lead);
  prefetch.ahead_under_few_rows(weights.buffer, lead, registers.count);
}

inline void grouped(algorithms::Grouped& s, const Registers& registers, DType type,
                    const Matrices& weights, const Prefetcher& prefetch) {
  // The zeros for rows of no group.
  const Expr columns = weights.buffer.dim(1 - weights.depth_axis).extent();
  s.out.vectorize(s.out.args().front(), registers.lanes(type), TailStrategy::GuardWithIf)
      .parallel(s.out.args().back(), rows_per_task(columns, 2), TailStrategy::GuardWithIf);
  if (s.by_columns) grouped_matmul(*s.by_columns, registers, type);
  if (s.by_depth) grouped_dots(*s.by_depth, registers);
  fetch_weights(weights, registers, prefetch);
}

}  // namespace halmoe::schedules::cpu
