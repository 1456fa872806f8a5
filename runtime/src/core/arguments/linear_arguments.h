// The checked inputs of `linear`, which its backward pass shares.
#pragma once

#include "halmoe/linear.h"
#include "runtime/src/core/arguments/rounding.h"
#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

/// Checks all but the values of the ids. Valid while the constructor's arguments are.
struct LinearArguments {
  LinearArguments(const Checker& check, const ConstTensor& x, const Weights& w,
                  const LinearOptions& options);

  [[nodiscard]] int64_t experts() const { return w.shape()[0]; }
  [[nodiscard]] int64_t columns() const { return w.shape()[1]; }  ///< N
  [[nodiscard]] int64_t depth() const { return w.shape()[2]; }    ///< K

  /// Throws unless `out` has this shape, and memory of its own.
  void check_output(const Checker& check, Name name, const ConstTensor& out, DType dtype,
                    const Dims& shape) const;

  const ConstTensor& x;
  WeightSet w;
  const std::optional<ConstTensor>& expert_ids;
  const std::optional<ConstTensor>& bias;
  std::optional<Precision> precision;  ///< The call's, or that of packed weights.
  Rounding rounding;
  bool batch_invariant;  ///< Whether a row's bits must be the same in any batch.
  Dims result_shape;
  int64_t rows = 0;  ///< Of the result.
  /// How many consecutive rows of the result come from one row of `x`: 1 or k.
  int64_t uses_of_row = 1;
};

}  // namespace halmoe::internal
