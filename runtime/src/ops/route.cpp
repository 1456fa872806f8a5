#include "halmoe/route.h"

#include "runtime/src/cpu/routing/routing.h"
#include "runtime/src/cuda/routing.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("route").tiled();

void check_options(const Checker& check, const RouteOptions& options, int64_t experts,
                   int64_t top_k) {
  check.require(options.scoring <= Scoring::sigmoid, "scoring must be softmax or sigmoid");
  check.require(options.group_ranking <= GroupRanking::max,
                "group_ranking must be top2_sum or max");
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
  const int64_t experts = logits.shape()[1];
  check_options(check, options, experts, top_k);
  check.output("expert_ids", expert_ids, DType::i32, shape,
               {{"logits", logits}, {"bias", options.bias}});
  check.output("weights", weights, DType::f32, shape,
               {{"logits", logits}, {"bias", options.bias}, {"expert_ids", expert_ids}});
  if (element_count(shape) == 0) return;

  Call call(context, check);
  if (check.is_cuda()) return cuda::route(call, logits, expert_ids, weights, options);
  cpu::route(call, logits, expert_ids, weights, options);
}

}  // namespace halmoe
