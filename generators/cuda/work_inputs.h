// The inputs that say which rows a grouped matmul takes. generators/algorithms/gpu/work.h explains
// them.
#pragma once

#include "generators/algorithms/gpu/work.h"
#include "generators/cuda/support.h"

namespace halmoe::generators {

template <class Base>
class OnListedRows : public Base {
 public:
  GeneratorInput<Buffer<int32_t, 1>> order{"order"};
  GeneratorInput<bool> is_reordered{"is_reordered"};
  GeneratorInput<int> uses{"uses", 1, 0, INT32_MAX};
  GeneratorInput<Buffer<int32_t, 2>> tiles{"tiles"};

 protected:
  /// A piece writes `width` of the output's `columns`.
  algorithms::ProjectionWork cut(const Expr& columns, int width, const Expr& experts) {
    require_dense_rows(order, tiles);
    tiles.dim(1).set_stride(layouts::cuda::kListedFields);
    return {tiles,
            tiles.dim(1).extent(),
            max(algorithms::pieces_of(columns, width), 1),
            experts,
            order,
            is_reordered,
            order.dim(0).extent(),
            uses};
  }
};

template <class Base>
class OnGroupedRows : public Base {
 public:
  GeneratorInput<Buffer<int32_t, 1>> order{"order"};
  GeneratorInput<int> x_uses{"x_uses"}, grad_uses{"grad_uses"};
  GeneratorInput<Buffer<int32_t, 1>> ends{"ends"};

 protected:
  /// A piece writes `height` of a group's `rows`, by `width` of its `columns`.
  algorithms::WgradWork cut(const Expr& rows, int height, const Expr& columns, int width) {
    require_dense_rows(order);
    allow_any_strides(ends);
    return {ends,
            ends.dim(0).extent(),
            max(algorithms::pieces_of(columns, width), 1),
            max(algorithms::pieces_of(rows, height), 1),
            order,
            order.dim(0).extent()};
  }
};

}  // namespace halmoe::generators
