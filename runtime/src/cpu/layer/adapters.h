// The share of low-rank adapters in the layer's passes. For a row x of expert e, whose product has
// the gradient dy, and an adapter of scale s:
//
//   n  = s x @ a[e]^T      y  += n @ b[e]^T      d b[e] += dy^T n
//   dn = s dy @ b[e]       dx += dn @ a[e]       d a[e] += dn^T x
//
// The narrow rows n and dn are made before a frozen matmul, and their terms join its sums while
// those are in cache. The backward pass computes n again.
#pragma once

#include <vector>

#include "runtime/src/core/adapters.h"
#include "runtime/src/cpu/layer/low_rank.h"
#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

/// Those on one of the layer's two matmuls. There may be none. Rows count from a run's first.
class MatmulAdapters {
 public:
  /// The adapter is on these columns of the product.
  void add(Call& call, const Adapter& adapter, Range columns, int64_t most_rows,
           std::span<const bool> is_used);
  [[nodiscard]] bool empty() const { return adapters_.empty(); }

  void narrow_input(const Run& run, const RoutedRows& x) const;
  /// After `narrow_input`. The sums start at `column`, and lie within one part of the product.
  void add_to_product(const Executor& serial, int64_t expert, Range rows, int64_t column,
                      const Matrix& sums) const;

  void narrow_gradient(const Run& run, const RoutedRows& grad) const;
  /// After `narrow_gradient`.
  void add_to_input_gradient(const Executor& serial, int64_t expert, Range rows, Range columns,
                             const Matrix& sums) const;
  /// The last step of a run, after `narrow_gradient`: the gradients that are wanted of its factors.
  void sum_gradients(const Run& run, const RoutedRows& x, const RoutedRows& grad) const;
  /// After the last run.
  void store_gradients(const Executor& executor) const;

 private:
  struct Prepared {
    Range columns;
    float scale;
    Factor a, b;
    Matrix narrow, narrow_gradient;
    LowRankProducts products;
  };
  std::vector<Prepared> adapters_;
};

struct LayerAdapters {
  /// The adapters and ids have been checked. A run has up to `most_rows`.
  LayerAdapters(Call& call, const LayerOperands& layer, const Adapters& adapters,
                const ConstTensor& expert_ids, int64_t most_rows);

  MatmulAdapters input;
  MatmulAdapters output;
};

}  // namespace halmoe::internal::cpu
