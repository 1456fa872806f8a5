#include "runtime/src/core/arguments/groups.h"
#include "runtime/src/cuda/matmul/matmul.h"
#include "runtime/src/cuda/matmul/multiplier.h"

namespace halmoe::internal::cuda {
namespace {

/// Calls `write(multiplier)`, unless `out` is all zeros.
void by_groups(Call& call, const ConstTensor& x, DType other, const ConstTensor& offsets,
               const Tensor& out, const auto& write) {
  Queue queue(call);
  const int64_t rows = x.shape()[0];
  if (queue.checks_indices()) read_group_ends(call, queue.read_back(offsets), rows);
  const Indices ends = flat_indices(queue, offsets, rows + 1);
  if (rows == 0 || ends.empty() || element_count(out.shape()) == 0) {
    return fill_with_zeros(queue, out);
  }
  Multiplier multiplier(Groups::of_ends(queue, ends, rows),
                        operand_type(queue, rows, std::ssize(ends), x.dtype(), {other}));
  write(multiplier);
}

}  // namespace

void grouped_mm(Call& call, const ConstTensor& x, const ConstTensor& w, const ConstTensor& offsets,
                const Tensor& out) {
  by_groups(call, x, w.dtype(), offsets, out, [&](Multiplier& multiplier) {
    multiplier.product({.x = Matrix::of(x), .weights = Stack::of(w)}, out);
  });
}

void grouped_mm_wgrad(Call& call, const ConstTensor& x, const ConstTensor& grad,
                      const ConstTensor& offsets, const Tensor& out) {
  by_groups(call, x, grad.dtype(), offsets, out, [&](Multiplier& multiplier) {
    multiplier.wgrad({Matrix::of(x)}, {Matrix::of(grad)}, Stack::of(out));
  });
}

}  // namespace halmoe::internal::cuda
