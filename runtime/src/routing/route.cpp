#include "halmoe/route.h"

#include "kernels/route.h"
#include "runtime/src/core/matrix.h"
#include "runtime/src/cuda/routing.h"
#include "schedules/tile_budget.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("route").tiled();

void check_options(const Checker& check, const RouteOptions& options, int64_t experts,
                   int64_t top_k) {
  check.require(options.scoring <= Scoring::sigmoid, "scoring must be softmax or sigmoid");
  if (options.bias) {
    check.floats("bias", *options.bias);
    check.shape("bias", options.bias->shape(), {experts}, "[E]");
  }
  check.require(options.groups.has_value() == options.top_groups.has_value(),
                "groups and top_groups must be given together");
  if (!options.groups || !options.top_groups) return;
  const int64_t groups = *options.groups;
  const int64_t top_groups = *options.top_groups;
  check.require(groups >= 1 && groups <= experts && experts % groups == 0, "groups is ", groups,
                ", but must divide the ", experts, " experts");
  check.require(top_groups >= 1 && top_groups <= groups, "top_groups is ", top_groups,
                ", but must be from 1 to groups, ", groups);
  const int64_t eligible = experts / groups * top_groups;
  check.require(top_k <= eligible, "top_k is ", top_k, ", but the best ", top_groups,
                " groups hold ", eligible, " experts");
}

}  // namespace

Dims route_shape(const ConstTensor& logits, int64_t top_k) {
  const Checker check = kCheck.beside(logits);
  check.floats("logits", logits);
  check.rank("logits", logits, 2, "[T, E]");
  check.require(top_k >= 0 && top_k <= logits.shape()[1], "top_k is ", top_k, ", but logits has ",
                logits.shape()[1], " experts");
  return {logits.shape()[0], top_k};
}

void route(Context& context, const ConstTensor& logits, int64_t top_k, const Tensor& expert_ids,
           const Tensor& weights, const RouteOptions& options) {
  const Checker check = kCheck.beside(logits);
  const Dims shape = route_shape(logits, top_k);
  const int64_t tokens = shape[0];
  const int64_t experts = logits.shape()[1];
  check_options(check, options, experts, top_k);
  check.output("expert_ids", expert_ids, DType::i32, shape,
               {{"logits", logits}, {"bias", options.bias}});
  check.output("weights", weights, DType::f32, shape,
               {{"logits", logits}, {"bias", options.bias}, {"expert_ids", expert_ids}});
  if (element_count(shape) == 0) return;

  Call call(context, check);
  if (check.is_cuda()) return cuda::route(call, logits, expert_ids, weights, options);
  const Executor& executor = call.executor();
  const int64_t groups = options.groups.value_or(1);
  const int64_t top_groups = options.top_groups.value_or(1);
  // Tokens go a block at a time, which bounds the tables. An odd number of granules keeps a
  // table's rows out of each other's cache sets.
  constexpr int64_t kGranule = schedules::kRouteTokenGranule;
  const int64_t most_tokens = int64_t{8} * schedules::kTileBudget / experts * executor.threads();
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
    launch(executor, kernels::route(executor.isa()), widened.row_block(range).buffer(),
           bias.row_buffer(), options.scoring == Scoring::softmax, options.renormalize,
           options.scale, top_k, groups, top_groups, table(scores), table(group_keys),
           table(best_groups), table(expert_keys), table(best_experts),
           ids_out.rows(range).buffer(), weights_out.rows(range).buffer());
    ids_out.finish(executor, range);
    weights_out.finish(executor, range);
  }
}

}  // namespace halmoe
