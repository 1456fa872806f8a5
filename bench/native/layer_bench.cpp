// The reference layer, with routing drawn afresh for each call so that weights come from memory.

#include "bench/native/harness.h"

namespace halmoe::bench {
namespace {

const Layer& reference_layer() {
  static Random random(0);
  static const Layer layer(random, kReferenceModel, DType::bf16);
  return layer;
}

void measure_layer(benchmark::State& state, const auto& run) {
  const Layer& layer = reference_layer();
  const Model& model = layer.model;
  const int64_t tokens = state.range(0);
  Random random(1);
  const Array x = Array::random(random, DType::bf16, {tokens, model.model_width});
  const Array weights = Array::random(random, DType::f32, {tokens, model.top_k});
  const Array out(x.dtype(), x.shape());
  const auto draw = [&] { return random_expert_ids(random, tokens, model.top_k, model.experts); };
  run(x, draw(), weights, out);
  Work total;
  for ([[maybe_unused]] auto _ : state) {
    state.PauseTiming();
    const Array ids = draw();
    const Work work = layer.work(x, ids);
    total = {total.flops + work.flops, total.bytes + work.bytes, work.is_bfloat16};
    state.ResumeTiming();
    run(x, ids, weights, out);
  }
  report(state, total);
}

void packed_layer(benchmark::State& state) {
  static const Experts experts(shared_context(), reference_layer().gate_up, reference_layer().down);
  measure_layer(state, [](const auto&... batch) { experts(shared_context(), batch...); });
}

void layer_in_place(benchmark::State& state) {
  const Layer& layer = reference_layer();
  measure_layer(state,
                [&](const Array& x, const Array& ids, const Array& weights, const Array& out) {
                  moe(shared_context(), x, ids, weights, layer.gate_up, layer.down, out);
                });
}

void at_token_counts(benchmark::internal::Benchmark* registered) {
  registered->ArgName("T")->Arg(1)->Arg(32)->Arg(512)->Arg(2048)->Apply(in_wall_milliseconds);
}

BENCHMARK(packed_layer)->Name("Experts")->Apply(at_token_counts);
BENCHMARK(layer_in_place)->Name("moe")->Apply(at_token_counts);

}  // namespace
}  // namespace halmoe::bench
