// The router and its gradient.

#include "kernels/route.h"
#include "kernels/route_backward.h"
#include "kernels/route_by_token.h"
#include "layouts/route_tables.h"
#include "layouts/tile_budget.h"
#include "runtime/src/core/arguments/assignments.h"
#include "runtime/src/cpu/copy.h"
#include "runtime/src/cpu/routing/routing.h"

namespace halmoe::internal::cpu {
namespace {

/// With vectors across tokens, every rank scans all experts, for a whole vector of tokens however
/// few there are. One token at a time pays more for each expert, and hardly anything for a rank.
bool is_cheaper_by_token(int64_t tokens, int64_t experts, int64_t ranks) {
  constexpr int64_t kMostScannedRanks = 16;
  // The tournament's nodes must fit a kernel's coordinates.
  if (layouts::tournament_entries(experts, experts) > kMaxTiledExtent) return false;
  return tokens < layouts::kRouteTokenGranule || ranks > kMostScannedRanks;
}

}  // namespace

void route(Call& call, const ConstTensor& logits, const Tensor& expert_ids, const Tensor& weights,
           const RouteOptions& options) {
  const int64_t tokens = logits.shape()[0];
  const int64_t experts = logits.shape()[1];
  const int64_t top_k = expert_ids.shape()[1];
  const Executor& executor = call.executor();
  const int64_t groups = options.groups.value_or(1);
  const int64_t top_groups = options.top_groups.value_or(1);
  const bool by_token = is_cheaper_by_token(tokens, experts, std::max(top_k, top_groups));
  // Tokens go a block at a time, which bounds the tables. An odd number of granules keeps a
  // table's rows out of each other's cache sets.
  const int64_t granule = by_token ? 1 : layouts::kRouteTokenGranule;
  const int64_t most_tokens = int64_t{8} * layouts::kTileBudget / experts * executor.threads();
  const int64_t expert_bytes = by_token ? 28 : 12;
  const int64_t block =
      (divide_up(std::min(tokens, most_tokens / expert_bytes + 1), granule) | 1) * granule;
  const auto new_table = [&](DType dtype, int64_t entries) {
    return by_token ? scratch_matrix(call, dtype, block, entries).transposed()
                    : scratch_matrix(call, dtype, entries, block);
  };
  const auto new_ranking = [&](int64_t candidates, int64_t ranks) {
    return new_table(DType::i64, by_token ? layouts::tournament_entries(candidates, ranks) : ranks);
  };
  const Matrix scores = new_table(DType::f32, experts);
  const Matrix group_keys = new_table(DType::i64, groups);
  const Matrix best_groups = new_ranking(groups, top_groups);
  const Matrix expert_keys = new_table(DType::i64, experts);
  const Matrix best_experts = new_ranking(experts, top_k);
  const Matrix widened = with_dense_rows(call, Matrix::of(logits), DType::f32);
  const Matrix bias = options.bias ? with_dense_rows(call, Matrix::of(*options.bias), DType::f32)
                                   : Matrix::zeros(DType::f32, 1, experts);
  const DenseOutput ids_out(call, Matrix::of(expert_ids), block);
  const DenseOutput weights_out(call, Matrix::of(weights), block);

  const auto kernel =
      by_token ? kernels::route_by_token(executor.features()) : kernels::route(executor.features());
  for (int64_t first = 0; first < tokens; first += block) {
    const Range range = Range{0, tokens}.from(first, block);
    const auto table = [&](const Matrix& memory) {
      return memory.column_block({0, round_up(range.size(), granule)}).buffer();
    };
    launch(executor, kernel, widened.row_block(range).buffer(), bias.row_buffer(),
           options.scoring == Scoring::softmax, options.renormalize, options.scale, top_k, groups,
           top_groups, options.group_ranking == GroupRanking::top2_sum, table(scores),
           table(group_keys), table(best_groups), table(expert_keys), table(best_experts),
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
  // A task's logits, terms and gradients fit the L1 cache together.
  constexpr int64_t kTaskLogits = 2048;
  constexpr int64_t kSummaryRows = 3;
  const int64_t block = divide_up(kTaskLogits, experts);
  // Few logits are not worth waking another core.
  const Executor serial = executor.serial();
  const Executor& cores = tokens * experts < 4 * kTaskLogits ? serial : executor;
  const int64_t workers = std::min<int64_t>(cores.threads(), divide_up(tokens, block));
  const int64_t table_floats = round_up(block * (experts + kSummaryRows), kCacheLine);
  const auto tables = call.scratch<float>(workers * table_floats);
  const Matrix picks = Matrix::dense(ids.data(), DType::i32, tokens, top_k);
  cores.parallel(divide_up(tokens, block), [&](int64_t task, int worker) {
    const Range range = Range{0, tokens}.from(task * block, block);
    const float* terms = &tables[worker * table_floats];
    const auto summary = [&](int row) {
      return Buffer(terms + block * (experts + row), DType::f32, {{range.size()}});
    };
    launch(serial, kernels::route_backward(executor.features()), widened.row_block(range).buffer(),
           picks.row_block(range).buffer(), gradient.row_block(range).buffer(),
           options.scoring == Scoring::softmax, options.renormalize, options.scale,
           result.row_block(range).buffer(),
           Matrix::dense(terms, DType::f32, range.size(), experts).buffer(), summary(0), summary(1),
           summary(2));
  });
  if (!is_direct) copy(executor, result, target);
}

}  // namespace halmoe::internal::cpu
