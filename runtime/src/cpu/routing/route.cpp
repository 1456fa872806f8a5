// The router and its gradient.

#include "kernels/route.h"
#include "kernels/route_backward.h"
#include "layouts/tile_budget.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cpu/copy.h"
#include "runtime/src/cpu/routing/routing.h"

namespace halmoe::internal::cpu {

void route(Call& call, const ConstTensor& logits, const Tensor& expert_ids, const Tensor& weights,
           const RouteOptions& options) {
  const int64_t tokens = logits.shape()[0];
  const int64_t experts = logits.shape()[1];
  const int64_t top_k = expert_ids.shape()[1];
  const Executor& executor = call.executor();
  const int64_t groups = options.groups.value_or(1);
  const int64_t top_groups = options.top_groups.value_or(1);
  // Tokens go a block at a time, which bounds the tables. An odd number of granules keeps a
  // table's rows out of each other's cache sets.
  constexpr int64_t kGranule = layouts::kRouteTokenGranule;
  const int64_t most_tokens = int64_t{8} * layouts::kTileBudget / experts * executor.threads();
  const int64_t block =
      (divide_up(std::min(tokens, most_tokens / 12 + 1), kGranule) | 1) * kGranule;
  const Matrix scores = scratch_matrix(call, DType::f32, experts, block);
  const Matrix group_keys = scratch_matrix(call, DType::i64, groups, block);
  const Matrix best_groups = scratch_matrix(call, DType::i64, top_groups, block);
  const Matrix expert_keys = scratch_matrix(call, DType::i64, experts, block);
  const Matrix best_experts = scratch_matrix(call, DType::i64, top_k, block);
  const Matrix widened = with_dense_rows(call, Matrix::of(logits), DType::f32);
  const Matrix bias = options.bias ? with_dense_rows(call, Matrix::of(*options.bias), DType::f32)
                                   : Matrix::zeros(DType::f32, 1, experts);
  const DenseOutput ids_out(call, Matrix::of(expert_ids), block);
  const DenseOutput weights_out(call, Matrix::of(weights), block);

  for (int64_t first = 0; first < tokens; first += block) {
    const Range range = Range{0, tokens}.from(first, block);
    const auto table = [&](const Matrix& memory) {
      return memory.column_block({0, round_up(range.size(), kGranule)}).buffer();
    };
    launch(executor, kernels::route(executor.features()), widened.row_block(range).buffer(),
           bias.row_buffer(), options.scoring == Scoring::softmax, options.renormalize,
           options.scale, top_k, groups, top_groups, table(scores), table(group_keys),
           table(best_groups), table(expert_keys), table(best_experts),
           ids_out.rows(range).buffer(), weights_out.rows(range).buffer());
    ids_out.finish(executor, range);
    weights_out.finish(executor, range);
  }
}

void route_backward(Call& call, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options) {
  const int64_t tokens = logits.shape()[0];
  const int64_t experts = logits.shape()[1];
  const int64_t top_k = expert_ids.shape()[1];
  const Executor& executor = call.executor();
  const auto ids = call.scratch<int32_t>(tokens * top_k);
  const auto record = [&](int64_t position, int64_t id) {
    ids[position] = static_cast<int32_t>(id);
  };
  for_each_pick(call.check(), expert_ids, experts, record);
  const Matrix target = Matrix::of(out);
  if (ids.empty()) return fill_with_zeros(executor, target);
  const Matrix widened = with_dense_rows(call, Matrix::of(logits), DType::f32);
  const Matrix gradient = with_dense_rows(call, Matrix::of(grad), DType::f32);
  const bool is_direct = target.dtype == DType::f32 && target.has_dense_rows();
  const Matrix result = is_direct ? target : scratch_matrix(call, DType::f32, tokens, experts);
  launch(executor, kernels::route_backward(executor.features()), widened.buffer(),
         Matrix::dense(ids.data(), DType::i32, tokens, top_k).buffer(), gradient.buffer(),
         options.scoring == Scoring::softmax, options.renormalize, options.scale, result.buffer());
  if (!is_direct) copy(executor, result, target);
}

}  // namespace halmoe::internal::cpu
