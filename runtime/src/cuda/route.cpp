#include "kernels/cuda_route.h"
#include "kernels/cuda_route_backward.h"
#include "kernels/cuda_route_by_warp.h"
#include "runtime/src/cuda/routing.h"
#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {
namespace {

/// With no more experts and groups than this, a token's tables fit in 48 KiB of shared memory.
constexpr int64_t kMostInSharedMemory = 1280;

/// Otherwise tokens go a block at a time, so that each table has about this many entries at most.
constexpr int64_t kTableEntries = int64_t{1} << 23;

/// Where the kernel writes a result: in place if it is dense.
ConstTensor staging_for(Queue& queue, const ConstTensor& out) {
  return is_dense(out) ? out : scratch_tensor(queue, out.dtype(), out.shape());
}

}  // namespace

void route(Call& call, const ConstTensor& logits, const Tensor& expert_ids, const Tensor& weights,
           const RouteOptions& options) {
  Queue queue(call);
  const Range all{0, logits.shape()[0]};
  const int64_t experts = logits.shape()[1];
  const int64_t top_k = weights.shape()[1];
  const int64_t groups = options.groups.value_or(1);
  const int64_t top_groups = options.top_groups.value_or(1);
  const Matrix widened = Matrix::of(as_dense(queue, logits, DType::f32));
  const ConstTensor bias = options.bias ? as_dense(queue, *options.bias, DType::f32)
                                        : scratch_tensor(queue, DType::f32, {experts});
  if (!options.bias) fill_with_zeros(queue, bias);
  const ConstTensor ids_out = staging_for(queue, expert_ids);
  const ConstTensor weights_out = staging_for(queue, weights);

  const auto launch = [&](auto kernel, Range tokens, auto&&... tables) {
    queue.launch(kernel, widened.row_block(tokens).buffer(),
                 Buffer(bias.data(), DType::f32, {{experts}}), options.scoring == Scoring::softmax,
                 options.renormalize, options.scale, top_k, groups, top_groups,
                 options.group_ranking == GroupRanking::top2_sum, tables...,
                 Matrix::of(ids_out).row_block(tokens).buffer(),
                 Matrix::of(weights_out).row_block(tokens).buffer());
  };
  if (experts + groups <= kMostInSharedMemory) {
    launch(kernels::cuda_route_by_warp(), all);
  } else {
    const int64_t block = even_piece(all.end, divide_up(kTableEntries, experts));
    const auto new_table = [&](DType dtype, int64_t entries) {
      return scratch_matrix(queue, dtype, entries, block);
    };
    const std::array tables{new_table(DType::f32, experts), new_table(DType::i64, groups),
                            new_table(DType::i64, top_groups), new_table(DType::i64, experts),
                            new_table(DType::i64, top_k)};
    for (int64_t first = 0; first < all.end; first += block) {
      const Range tokens = all.from(first, block);
      const auto table = [&](int i) { return tables[i].column_block({0, tokens.size()}).buffer(); };
      launch(kernels::cuda_route(), tokens, table(0), table(1), table(2), table(3), table(4));
    }
  }
  if (!is_dense(expert_ids)) convert(queue, ids_out, expert_ids);
  if (!is_dense(weights)) convert(queue, weights_out, weights);
}

void route_backward(Call& call, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options) {
  Queue queue(call);
  const int64_t experts = logits.shape()[1];
  if (queue.checks_indices()) {
    for_each_pick(call.check(), queue.read_back(expert_ids), experts, [](int64_t, int64_t) {});
  }
  const auto ids = flat_indices(queue, expert_ids, experts);
  if (ids.empty() || experts == 0) return fill_with_zeros(queue, out);
  const Tensor result = scratch_tensor(queue, DType::f32, out.shape());
  queue.launch(
      kernels::cuda_route_backward(), Matrix::of(as_dense(queue, logits, DType::f32)).buffer(),
      Matrix::dense(ids.data(), DType::i32, grad.shape()[0], grad.shape()[1]).buffer(),
      Matrix::of(as_dense(queue, grad, DType::f32)).buffer(), options.scoring == Scoring::softmax,
      options.renormalize, options.scale, Matrix::of(result).buffer());
  convert(queue, result, out);
}

}  // namespace halmoe::internal::cuda
