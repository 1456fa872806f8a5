// An adapter's share of a layer's passes. Its term joins the rows that the frozen matrix gave, so
// the steps between a layer's products need not know of it. Its narrow rows cost so little that the
// backward pass computes them again.
#pragma once

#include "runtime/src/core/arguments/adapters.h"
#include "runtime/src/cuda/matmul/multiplier.h"

namespace halmoe::internal::cuda {

/// out[r] += scale * b[e] @ a[e] @ x[r / uses]. The multiplier's type is not float16.
void add_adapter(Multiplier& multiplier, const Adapter& adapter, const Matrix& x, int64_t uses,
                 const Matrix& out);

/// An adapter on some `columns` of a gate and an up that lie side by side, as one on all their
/// `width` where they take turns.
Adapter paired(Multiplier& multiplier, const Adapter& adapter, Range columns, int64_t width);

/// A pass that adds a term to wide rows costs several times what the term does. So the gradients of
/// the input adapters' narrow rows go beside those of the pre-activations, their `a` goes below the
/// frozen matrix, and one product gives the sum. This is their width, or 0 if they are no whole
/// vectors.
int64_t joinable_ranks(const Adapters& adapters);

class AdapterBackward {
 public:
  /// Row r of the adapted product has the gradient grad[r / uses]. A `narrow_place` is for
  /// `joinable_ranks` in bfloat16.
  AdapterBackward(Multiplier& multiplier, const Adapter& adapter, const Matrix& grad, int64_t uses,
                  const std::optional<Matrix>& narrow_place = {});

  [[nodiscard]] const Stack& a() const { return a_; }
  void add_to_input_gradient(const Matrix& out) const;
  /// Those that the adapter asks for. Row r of the product was made from x[r / uses].
  void write_gradients(const Matrix& x, int64_t uses) const;

 private:
  Multiplier& multiplier_;
  const Adapter& adapter_;
  Stack a_;
  Matrix grad_;
  int64_t grad_uses_;
  Matrix narrow_grad_;
};

}  // namespace halmoe::internal::cuda
