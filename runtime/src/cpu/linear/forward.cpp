#include "runtime/src/cpu/copy.h"
#include "runtime/src/cpu/linear/linear.h"
#include "runtime/src/cpu/linear/rows.h"
#include "runtime/src/cpu/matmul/weights/stored_weights.h"

namespace halmoe::internal::cpu {
namespace {

/// Each slice of columns stages all the rows again. Where that rounds them, they are rounded once
/// beforehand, which halves what the slices read. More rows have wide slices, and so few of them.
SortedRows rows_to_stage(Call& call, const SortedRows& x, const MatmulShape& shape) {
  constexpr int64_t kFewestRows = 64;
  constexpr int64_t kMostValues = int64_t{16} << 20;
  const std::optional<Matrix> all = x.matrix();
  const bool gains = all && all->dtype != DType::bf16 &&
                     shape.choices[0].staged_type() == DType::bf16 && all->rows >= kFewestRows &&
                     all->rows * all->columns <= kMostValues;
  return gains ? SortedRows(with_dense_rows(call, *all, DType::bf16)) : x;
}

}  // namespace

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
  engine.run(RowProduct(rows_to_stage(call, x, shape), operand_of, result), shape, order.ends());
  result.clear_unrouted(call.executor(), order);
}

}  // namespace halmoe::internal::cpu
