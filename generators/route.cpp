// The router. Its tables are outputs, so that the kernel allocates nothing.

#include "generators/algorithms/route.h"
#include "generators/support.h"
#include "schedules/cpu/route.h"
#include "schedules/cuda/route.h"

namespace halmoe::generators {
namespace {

template <class Kernel>
class Routing : public Generator<Kernel> {
 public:
  GeneratorInput<Buffer<float, 2>> logits{"logits"};  // (expert, token)
  GeneratorInput<Buffer<float, 1>> bias{"bias"};
  GeneratorInput<bool> is_softmax{"is_softmax"};
  GeneratorInput<bool> renormalize{"renormalize"};
  GeneratorInput<float> scale{"scale"};
  GeneratorInput<int> top_k{"top_k", 1, 1, INT32_MAX};
  GeneratorInput<int> groups{"groups", 1, 1, INT32_MAX};
  GeneratorInput<int> top_groups{"top_groups", 1, 1, INT32_MAX};
  GeneratorInput<bool> sums_best_two{"sums_best_two"};

 protected:
  algorithms::Route route(algorithms::Ranker rank_keys) {
    require_dense_rows(logits);
    allow_any_strides(bias);
    return algorithms::route(logits, bias,
                             {.tokens = logits.dim(1).extent(),
                              .experts = logits.dim(0).extent(),
                              .top_k = top_k,
                              .is_softmax = is_softmax,
                              .renormalize = renormalize,
                              .scale = scale,
                              .groups = groups,
                              .top_groups = top_groups,
                              .sums_best_two = sums_best_two},
                             rank_keys);
  }

 private:
  friend Kernel;
  Routing() = default;
};

/// It takes a vector of tokens at a time, or else one token at a time with vectors of its experts.
class Route : public Routing<Route> {
 public:
  GeneratorParam<bool> by_token{"by_token", false};
  // Tables: (token, index). By token, a token's entries are adjacent. Otherwise an index's are, and
  // tokens are rounded up to kRouteTokenGranule.
  Output<Buffer<float, 2>> scores{"scores"};
  Output<Buffer<int64_t, 2>> group_keys{"group_keys"};
  Output<Buffer<int64_t, 2>> best_groups{"best_groups"};
  Output<Buffer<int64_t, 2>> expert_keys{"expert_keys"};
  Output<Buffer<int64_t, 2>> best_experts{"best_experts"};
  // Results: (rank, token).
  Output<Buffer<int32_t, 2>> ids{"ids"};
  Output<Buffer<float, 2>> weights{"weights"};

  void generate() {
    auto stages = route(by_token ? algorithms::rank_by_tournament : algorithms::rank_by_scanning);
    scores = stages.scores;
    group_keys = stages.group_keys;
    best_groups = stages.best_groups;
    expert_keys = stages.expert_keys;
    best_experts = stages.best_experts;
    ids = stages.ids;
    weights = stages.weights;
    require_dense_rows(scores, group_keys, best_groups, expert_keys, best_experts, ids, weights);
    if (get_target().has_gpu_feature()) {
      schedules::cuda::route(stages, is_softmax);
      schedules::cuda::finish(get_pipeline());
    } else if (by_token) {
      const auto transpose = [](auto&... tables) {
        (tables.dim(0).set_stride(Expr()).dim(1).set_stride(1), ...);
      };
      transpose(scores, group_keys, best_groups, expert_keys, best_experts);
      schedule(*this, schedules::cpu::route_by_token, stages, get_target(), is_softmax, groups,
               bias.dim(0).stride());
    } else {
      schedule(*this, schedules::cpu::route, stages, get_target(), is_softmax);
    }
  }
};

/// One launch on a device, for as many experts as have their tables fit in shared memory.
class RouteByWarp : public Routing<RouteByWarp> {
 public:
  Output<Buffer<>> out{"out", {Int(32), Float(32)}, 2};  // (rank, token): ids and weights

  void generate() {
    auto stages = route(algorithms::rank_by_tournament);
    const std::vector<Var> at{stages.index, stages.token};
    Func picks("picks");
    picks(at) = {stages.ids(at), stages.weights(at)};
    out = picks;
    require_dense_rows(picks.output_buffers().front());
    picks.bound(stages.index, 0, top_k);
    schedules::cuda::route_by_warp(stages, picks);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Route, route)
HALIDE_REGISTER_GENERATOR_ALIAS(route_by_token, route, {{"by_token", "true"}})
HALIDE_REGISTER_GENERATOR(halmoe::generators::RouteByWarp, route_by_warp)
