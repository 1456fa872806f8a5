// The gradient of a grouped matmul's weights, as one whole pipeline.
#pragma once

#include "generators/algorithms/matmul.h"

namespace halmoe::algorithms {

struct GroupedWgrad {
  Var column{"column"}, row{"row"}, group{"group"};
  /// (column, row within the group, group), widened, and undefined past the group's end
  Func x{"widened_x"}, grad{"widened_grad"};
  Matmul product;  ///< Its rows are the columns of x, its depth the rows, and its tiles the groups.
  Func out{"result"};
};

/// out(n, k, group) is the sum of x(k, row) * grad(n, row) over the group's rows. `ends` are the
/// checked `offsets`. Halide shortens a loop by the latter alone, since they are an input.
inline GroupedWgrad grouped_wgrad(DType type, const Func& x, const Func& grad, const Func& offsets,
                                  const Func& ends, const Expr& rows, const Type& out_type) {
  GroupedWgrad s;
  const auto start = [&](const Expr& group) {
    return select(group == 0, 0, offsets(max(group - 1, 0)));
  };
  const auto is_in_group = [&](const Expr& row, const Expr& group) {
    return row < offsets(group) - start(group);
  };
  const auto by_group = [&](Func& widened, const Func& stored) {
    const Expr row = unsafe_promise_clamped(ends(s.group - 1) + s.row, 0, rows - 1);
    widened(s.column, s.row, s.group) =
        select(is_in_group(s.row, s.group), widen(type, stored(s.column, row)), undef<float>());
  };
  by_group(s.x, x);
  by_group(s.grad, grad);
  s.product = matmul(lambda(s.row, s.column, s.group, s.x(s.column, s.row, s.group)), s.grad,
                     lambda(s.column, s.row, s.group, 0.0f), rows,
                     [&](const Expr& row, const Expr& /*k*/, const Expr& group) {
                       return is_in_group(row, group);
                     });
  const std::vector<Var> at = s.product.out.args();
  // Without a use of `ends` here, Halide may skip their check.
  const Expr sum = select(ends(at[2]) > ends(at[2] - 1), s.product.out(at), 0.0f);
  s.out(at) = reinterpret(out_type, narrow(type, sum));
  return s;
}

}  // namespace halmoe::algorithms
