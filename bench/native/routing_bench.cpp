// The routing kernels. Bytes count each input and output once.

#include "bench/native/harness.h"

namespace halmoe::bench {
namespace {

constexpr int64_t kTokens = 4096;
constexpr Model kModel = kReferenceModel;
constexpr int64_t kRows = kTokens * kModel.top_k;

struct Inputs {
  Random random{0};
  Array ids = random_expert_ids(random, kTokens, kModel.top_k, kModel.experts);
  Plan sorted = plan(shared_context(), ids, kModel.experts);
  Array weights = Array::random(random, DType::f32, {kRows});
  Array tokens;
  Array routed;

  explicit Inputs(DType dtype)
      : tokens(Array::random(random, dtype, {kTokens, kModel.model_width})),
        routed(Array::random(random, dtype, {kRows, kModel.model_width})) {}

  [[nodiscard]] Work work(double flops_per_element) const {
    return {flops_per_element * static_cast<double>(routed.size()),
            static_cast<double>((tokens.size() + routed.size()) * size_of(tokens.dtype()))};
  }
};

void gather_rows(benchmark::State& state, DType dtype) {
  const Inputs in(dtype);
  measure(state, in.work(0), [&] { gather(shared_context(), in.tokens, in.sorted, in.routed); });
}

void scatter_rows(benchmark::State& state, DType dtype) {
  const Inputs in(dtype);
  measure(state, in.work(2), [&] {
    scatter(shared_context(), in.routed, in.sorted, in.tokens, {.weights = in.weights});
  });
}

void weight_gradient(benchmark::State& state, DType dtype) {
  const Inputs in(dtype);
  measure(state, in.work(2),
          [&] { scatter_wgrad(shared_context(), in.routed, in.tokens, in.sorted, in.weights); });
}

void route_tokens(benchmark::State& state) {
  Random random(0);
  const Array logits = Array::random(random, DType::f32, {state.range(0), kModel.experts});
  const Array ids(DType::i32, route_shape(logits, kModel.top_k));
  const Array weights(DType::f32, ids.shape());
  measure(state, {.bytes = static_cast<double>(4 * logits.size() + 8 * ids.size())},
          [&] { route(shared_context(), logits, kModel.top_k, ids, weights); });
}

void plan_rows(benchmark::State& state) {
  Random random(0);
  const Array ids = random_expert_ids(random, kTokens, kModel.top_k, kModel.experts);
  measure(state, {.bytes = 12.0 * kRows}, [&] { plan(shared_context(), ids, kModel.experts); });
}

[[maybe_unused]] const bool kIsRegistered = [] {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    for (const auto& [name, run] : {std::pair{"gather/", &gather_rows},
                                    {"scatter/", &scatter_rows},
                                    {"scatter_wgrad/", &weight_gradient}}) {
      benchmark::RegisterBenchmark((name + std::string(name_of(dtype))).c_str(), run, dtype)
          ->Apply(in_wall_milliseconds);
    }
  }
  return true;
}();

BENCHMARK(route_tokens)
    ->Name("route")
    ->ArgName("T")
    ->Arg(1)
    ->Arg(kTokens)
    ->Apply(in_wall_milliseconds);
BENCHMARK(plan_rows)->Name("plan")->Apply(in_wall_milliseconds);

}  // namespace
}  // namespace halmoe::bench
