// `linear` on packed weights.

#include "runtime/src/cuda/linear.h"

#include "runtime/src/cuda/packed/product.h"
#include "runtime/src/cuda/packed/weights.h"
#include "runtime/src/cuda/packed/widened.h"

namespace halmoe::internal::cuda {

void linear_on_frozen(Call& call, const LinearArguments& given, const Tensor& out) {
  Queue queue(call);
  check_ids(queue, given);
  if (given.experts() == 0 || element_count(out.shape()) == 0) return fill_with_zeros(queue, out);
  const RecordMatrices weights = records_of(queue, given.w);
  const DType type =
      record_operand_type(queue, narrowest_for(given.x.dtype(), given.precision), {&weights, 1});
  const DepthSplit* split = split_for(given.w, given.rows);
  const std::optional<Matrix> rows = Matrix::of_all_rows(out);
  if (split != nullptr && rows && !given.expert_ids && !given.batch_invariant)
    return split->multiply(queue, all_rows(queue, given.x), type, matrix_of(given.bias), *rows);
  const auto run = [&] {
    std::optional<Indices> ids;
    if (given.expert_ids) ids = flat_indices(queue, *given.expert_ids, given.experts());
    RecordMultiplier(queue, ids, given.rows, given.experts(), type)
        .product({all_rows(queue, given.x), given.uses_of_row, weights, matrix_of(given.bias)},
                 out);
  };
  // Only a cache's bands take workspace after the first write.
  weights.store->cache ? queue.rehearsed(run) : run();
}

void linear_backward_on_frozen(Call& call, const LinearArguments& given, const ConstTensor& grad,
                               const LinearGradients& out) {
  Queue queue(call);
  const RecordMatrices weights = records_of(queue, given.w);
  const DType type = widened_operand_type(queue, given.rows, given.experts(),
                                          narrowest_for(given.x.dtype(), given.precision));
  linear_backward(queue, given, type, widened_product(weights), grad, out);
}

}  // namespace halmoe::internal::cuda
