#include "kernels/route_backward.h"
#include "halmoe/gradients.h"
#include "runtime/src/core/matrix.h"
#include "runtime/src/cuda/routing.h"
#include "runtime/src/routing/sort.h"

namespace halmoe {

using namespace internal;

void route_backward(Context& context, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options) {
  const Checker check = Checker("route_backward").tiled().beside(logits);
  check.floats("logits", logits);
  check.rank("logits", logits, 2, "[T, E]");
  const int64_t tokens = logits.shape()[0];
  const int64_t experts = logits.shape()[1];
  check.integers("expert_ids", expert_ids);
  check.rank("expert_ids", expert_ids, 2, "[T, k]");
  const int64_t top_k = expert_ids.shape()[1];
  check.shape("expert_ids", expert_ids.shape(), {tokens, top_k}, "[T, k]");
  check.floats("grad", grad);
  check.shape("grad", grad.shape(), expert_ids.shape(), "[T, k]");
  check.require(options.scoring <= Scoring::sigmoid, "scoring must be softmax or sigmoid");
  check.output("out", out, logits.dtype(), logits.shape(),
               {{"logits", logits}, {"expert_ids", expert_ids}, {"grad", grad}});

  Call call(context, check);
  if (check.is_cuda()) return cuda::route_backward(call, logits, expert_ids, grad, out, options);
  const Executor& executor = call.executor();
  const auto ids = call.scratch<int32_t>(tokens * top_k);
  const auto record = [&](int64_t position, int64_t id) {
    ids[position] = static_cast<int32_t>(id);
  };
  for_each_pick(check, expert_ids, experts, record);
  const Matrix target = Matrix::of(out);
  if (ids.empty()) return fill_with_zeros(executor, target);
  const Matrix widened = with_dense_rows(call, Matrix::of(logits), DType::f32);
  const Matrix gradient = with_dense_rows(call, Matrix::of(grad), DType::f32);
  const bool is_direct = target.dtype == DType::f32 && target.has_dense_rows();
  const Matrix result = is_direct ? target : scratch_matrix(call, DType::f32, tokens, experts);
  launch(executor, kernels::route_backward(executor.isa()), widened.buffer(),
         Matrix::dense(ids.data(), DType::i32, tokens, top_k).buffer(), gradient.buffer(),
         options.scoring == Scoring::softmax, options.renormalize, options.scale, result.buffer());
  if (!is_direct) copy(executor, result, target);
}

}  // namespace halmoe
