#include "runtime/src/cuda/linear.h"

#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cuda/matmul/matmul.h"
#include "runtime/src/cuda/rows.h"

namespace halmoe::internal::cuda {
namespace {

DType operand_type(const Queue& queue, const LinearArguments& given,
                   std::optional<Precision> precision) {
  return cuda::operand_type(queue, given.rows, given.experts(),
                            narrowest_for(given.x.dtype(), precision), {given.w.dtype()});
}

Multiplier multiplier_for(Queue& queue, const LinearArguments& given, DType type) {
  const int64_t experts = given.experts();
  return {given.expert_ids
              ? Groups::of_ids(queue, flat_indices(queue, *given.expert_ids, experts), experts)
              : Groups::single(queue, given.rows),
          type};
}

void write_input_gradient(Multiplier& multiplier, const LinearArguments& given, const Matrix& grad,
                          const TransposedProduct& frozen, const Tensor& out) {
  Queue& queue = multiplier.groups.queue();
  if (given.uses_of_row == 1 && frozen)
    return convert_rows(queue, frozen(multiplier, grad, 1, out.dtype()), out);
  if (given.uses_of_row == 1) {
    multiplier.product({.x = grad, .weights = Stack::of(given.w.stacked())}, out);
    return;
  }
  const TransposedProduct back = frozen ? frozen : transposed_product(Stack::of(given.w.stacked()));
  // A row could overflow float16 where their sum does not.
  const DType between = out.dtype() == DType::bf16 ? DType::bf16 : DType::f32;
  const RoutedRows routed{back(multiplier, grad, 1, between), multiplier.groups.expert_of_row(),
                          given.experts(), given.uses_of_row};
  if (const auto rows = Matrix::of_all_rows(out)) return combine(queue, routed, *rows);
  const Matrix total =
      scratch_matrix(queue, out.dtype(), given.rows / given.uses_of_row, given.depth());
  combine(queue, routed, total);
  convert_rows(queue, total, out);
}

}  // namespace

void check_ids(Queue& queue, const LinearArguments& given) {
  if (!given.expert_ids || !queue.checks_indices()) return;
  check_expert_ids(queue.check(), queue.read_back(*given.expert_ids), given.experts());
}

void linear(Call& call, const LinearArguments& given, std::optional<Precision> precision,
            const Tensor& out) {
  Queue queue(call);
  check_ids(queue, given);
  if (given.experts() == 0 || element_count(out.shape()) == 0) return fill_with_zeros(queue, out);
  multiplier_for(queue, given, operand_type(queue, given, precision))
      .product({all_rows(queue, given.x), given.uses_of_row,
                Stack::of(given.w.stacked()).transposed(), matrix_of(given.bias)},
               out);
}

void linear_backward(Call& call, const LinearArguments& given, std::optional<Precision> precision,
                     const ConstTensor& grad, const LinearGradients& out) {
  Queue queue(call);
  linear_backward(queue, given, operand_type(queue, given, precision), {}, grad, out);
}

void linear_backward(Queue& queue, const LinearArguments& given, DType type,
                     const TransposedProduct& frozen, const ConstTensor& grad,
                     const LinearGradients& out) {
  check_ids(queue, given);
  if (given.experts() == 0 || element_count(grad.shape()) == 0) {
    return fill_with_zeros(queue, {out.x, out.w, out.bias});
  }
  queue.rehearsed([&] {
    Multiplier multiplier = multiplier_for(queue, given, type);
    const Matrix rows = all_rows(queue, grad);
    if (out.x) write_input_gradient(multiplier, given, rows, frozen, *out.x);
    if (!out.w && !out.bias) return;
    const GroupedRows sorted = multiplier.groups.grouped(rows);
    if (out.bias) multiplier.sum_rows(sorted, {}, Matrix::of(*out.bias));
    if (!out.w) return;
    multiplier.wgrad(sorted, multiplier.groups.grouped(all_rows(queue, given.x), given.uses_of_row),
                     Stack::of(*out.w));
  });
}

}  // namespace halmoe::internal::cuda
