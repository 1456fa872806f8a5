#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/cpu/linear/rows.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"

namespace halmoe::internal::cpu {

void linear(Call& call, const LinearArguments& given, const Tensor& out) {
  if (element_count(out.shape()) == 0) return;
  const StoredWeights weights(given.w);
  const MatmulShape shape{
      .choices = {choose(call.executor().features(), weights.type(),
                         {given.rounding, given.rows / std::max<int64_t>(given.uses_of_row, 1),
                          given.batch_invariant, given.experts() > 1})},
      .groups = given.experts(),
      .rows = given.rows,
      .depth = given.depth(),
      .columns = given.columns()};
  const RowOrder order(call, given);
  const MatmulEngine engine(call, {shape});
  const auto operand_of = [&](int64_t expert) {
    Operand operand{weights.at(expert)};
    if (given.bias) operand.bias = Matrix::of(*given.bias).row(expert);
    return operand;
  };
  const SortedRows result(out, order.assignment_of_row());
  const SortedRows x(given.x, order.assignment_of_row(), given.uses_of_row);
  engine.run(RowProduct(x, operand_of, result), shape, order.ends());
  result.clear_unrouted(call.executor(), order);
}

}  // namespace halmoe::internal::cpu
