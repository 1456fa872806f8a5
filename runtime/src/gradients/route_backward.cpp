#include "kernels/route_backward.h"
#include "halmoe/gradients.h"
#include "runtime/src/core/indices.h"
#include "runtime/src/core/matrix.h"

namespace halmoe {

using namespace internal;

void route_backward(Context& context, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options) {
  constexpr Checker kCheck("route_backward");
  kCheck.floats("logits", logits);
  kCheck.rank("logits", logits, 2, "[T, E]");
  const int64_t tokens = logits.shape()[0];
  const int64_t experts = logits.shape()[1];
  kCheck.integers("expert_ids", expert_ids);
  kCheck.rank("expert_ids", expert_ids, 2, "[T, k]");
  const int64_t top_k = expert_ids.shape()[1];
  kCheck.shape("expert_ids", expert_ids.shape(), {tokens, top_k}, "[T, k]");
  kCheck.floats("grad", grad);
  kCheck.shape("grad", grad.shape(), expert_ids.shape(), "[T, k]");
  kCheck.require(options.scoring <= Scoring::sigmoid, "scoring must be softmax or sigmoid");
  kCheck.output("out", out, logits.dtype(), logits.shape(),
                {{"logits", logits}, {"expert_ids", expert_ids}, {"grad", grad}});

  Call call(context, kCheck);
  const Executor& executor = call.executor();
  const auto ids = call.scratch<int32_t>(tokens * top_k);
  const auto record = [&](int64_t position, int64_t id) {
    ids[position] = static_cast<int32_t>(id);
  };
  for_each_index_in(kCheck, "expert_ids", expert_ids, {0, experts}, record, "logits has ", experts,
                    " experts");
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
